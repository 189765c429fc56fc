/* A backend has at most one connection that takes requests. Each connection goes through these
 * states:
 *
 *   OPEN ---- its TLS or login changes ---> RETIRING ---- it owes nothing ----------------+
 *     |                                        |                                          |
 *     +-- every call has timed out, or is shed +--> ABANDONED -- its writes are answered -+
 *     |                                                |                                  |
 *     +-- a reply cannot be read ----------------------+--> DEAF -- the server closes it -+
 *     |                                                                                   v
 *     +-- it breaks, or no write can still run -------------------------------------> CLOSED
 *
 * A write that has timed out may still wait in the server's socket, and run after a newer one. That
 * is why a connection is kept after it has been given up: to learn when that can no longer happen.
 */
#include "backend/backend.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/get_batch.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/tls_profile.h"
#include "net/socket.h"
#include "net/stream.h"
#include "protocol/login.h"
#include "protocol/reply.h"
#include "protocol/request_write.h"
#include "server/server.h"

#define TAG_MAX 99999
/* Deadlines are looked at no more often than this. */
#define TIMER_STEP (5 * MILLISECOND)
/* A timer that fires this late shows that the proxy itself was held up. */
#define PAUSE (50 * MILLISECOND)
#define HEARTBEAT_PERIOD (3 * SECOND)
/* A server that has answered probes for this long has run whatever reached it. */
#define ABANDONED_PATIENCE (30 * SECOND)
/* With this much unsent, a value above VALUE_SMALL stays with its client. */
#define BACKLOG (256U << 10)
#define VALUE_SMALL 1024
/* About what a call and its sender take. */
#define CALL_WEIGHT 256
#define CROWD 1024
/* Nobody speculates on values of this size, so the guess was wrong. */
#define VALUE_UNEXPECTED (64U << 10)
/* Once shared values have been copied this much, the memory limit gets a turn. */
#define SHARING_MAX (256U << 10)

enum state {
    OPEN,
    RETIRING, /* it still takes requests, so that none overtakes another */
    ABANDONED,
    DEAF,
    CLOSED, /* the end of the turn frees it */
};

struct connection {
    struct stream stream;
    enum state state;
    struct backend *backend;
    struct call_queue calls;
    struct get_batch gets;
    unsigned tag;    /* the latest given to a call */
    size_t skip;     /* what is left of a value that is being dropped */
    bool is_sharing; /* its input starts with a value that more calls are to get */
    uint64_t mark;

    struct event timer;
    int64_t timer_due; /* or 0 */
    int64_t timeout;   /* of the latest call */
    uint64_t idle_end; /* end_of when the timer last found no call */
    int64_t abandoned_at;
    int64_t reprieve;  /* no call times out before this, as it waited behind a wrong guess */
    bool awaits_login; /* the first reply is to that, and to no call */
    bool was_paused;
    bool needs_permit; /* for a request that has not been sent yet */
    bool has_reported; /* that its oldest call is overdue */

    /* Its own requests. Each has a verb while it is awaited, or has been answered for good. */
    struct call heartbeat;
    struct call check;
    struct call enquiry;
    uint64_t identity;
    struct list link;
};

/* The offset after every request so far. */
static uint64_t end_of(const struct connection *connection)
{
    return connection->stream.sent + connection->stream.output.size;
}

static bool owes_nothing(const struct connection *connection)
{
    return !connection->calls.first && !connection->gets.first;
}

static bool awaits_replies(const struct connection *connection)
{
    return connection->calls.first && connection->calls.first->offset < connection->stream.sent;
}

static void write_gets(struct connection *connection)
{
    if (!connection->gets.first)
        return;
    uint64_t before = end_of(connection);
    counter_add(&connection->backend->stats->shared_gets, connection->gets.shared_count);
    get_batch_write(&connection->gets, &connection->stream, &connection->calls);
    counter_add(&connection->backend->stats->bytes_sent, end_of(connection) - before);
}

static void release_waiters(struct backend *backend)
{
    list_take_all(&backend->loop->tasks[PHASE_CLIENTS], &backend->waiters);
}

static void report(struct backend *backend, enum fault fault, const char *reason)
{
    counter_add(&backend->stats->faults[fault], 1);
    backend->on_fault(backend, fault, reason);
}

static enum fault fault_of(int error)
{
    if (error == ENOMEM || error == EMFILE || error == ENFILE || error == ENOBUFS ||
        error == EADDRNOTAVAIL)
        return FAULT_LOCAL;
    return error == ECONNRESET || error == EPIPE ? FAULT_BROKEN : FAULT_REFUSED;
}

/* Changes of state */

static void enter(struct connection *connection, enum state state)
{
    struct backend *backend = connection->backend;
    connection->state = state;
    if (state < ABANDONED || backend->connection != connection)
        return;
    write_gets(connection);
    backend->connection = NULL;
    backend->is_trusted = backend->is_checked = false;
    backend->lost_at = connection->abandoned_at = loop_now(backend->loop);
    release_waiters(backend);
}

/* Resets the socket and fails the calls. */
static void hang_up(struct connection *connection)
{
    uint64_t sent = connection->stream.sent;
    enter(connection, CLOSED);
    int socket = stream_detach(&connection->stream);
    if (socket >= 0)
        socket_abort(socket);
    evtimer_del(&connection->timer);
    stream_wake(&connection->stream);
    call_queue_fail(&connection->calls, sent);
}

/* Fails the calls at once, and sends no more. */
static void abandon(struct connection *connection)
{
    struct stream *stream = &connection->stream;
    enter(connection, ABANDONED);
    call_queue_expire(&connection->calls, &stream->loop->heap, INT64_MAX);
    call_queue_cut(&connection->calls, stream->sent, end_of(connection));
    buffer_drop(&stream->output, &stream->loop->heap, stream->output.size);
    if (connection->calls.late_writes > 0)
        loop_set_timer(&connection->timer, SECOND);
    else
        hang_up(connection);
    /* Its own wake may have been used up. */
    stream_wake(stream);
}

static void on_noise(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct connection *connection = argument;
    struct slice input;
    enum stream_read result = stream_read(&connection->stream, &input);
    if (result == STREAM_MORE)
        stream_keep(&connection->stream, SLICE(""), 0);
    else if (result == STREAM_ENDED)
        hang_up(connection);
}

/* The server closes the connection once it has read to the end of the writes that it was sent. */
static void go_deaf(struct connection *connection)
{
    abandon(connection);
    if (connection->state == CLOSED)
        return;
    enter(connection, DEAF);
    int socket = stream_detach(&connection->stream);
    shutdown(socket, SHUT_WR);
    stream_open(&connection->stream, socket, NULL, on_noise);
}

static void end_for_error(struct connection *connection)
{
    struct stream *stream = &connection->stream;
    if (connection->state < ABANDONED)
        report(connection->backend, stream->error ? fault_of(stream->error) : FAULT_BROKEN,
               stream->error ? stream_problem(stream) : "it closed the connection");
    /* These two leave the server's end open. */
    if ((stream->error == EPROTO || stream->error == ENOMEM) && stream->sent > 0)
        go_deaf(connection);
    else
        hang_up(connection);
}

static void end_for_reply(struct connection *connection, const char *fault, struct slice input)
{
    /* Only the first word is shown, since keys and values are often secrets. */
    char reason[128];
    int size = 0;
    while ((size_t)size < input.size && size < 16 && input.data[size] > ' ' &&
           input.data[size] <= '~')
        size++;
    (void)snprintf(reason, sizeof reason, "it sent %s, starting with \"%.*s\"", fault, size,
                   input.data);
    const char *refusal = dialect_refusal(input);
    connection->backend->server->refusal = refusal;
    if (connection->state < ABANDONED)
        report(connection->backend, FAULT_BAD_REPLY, refusal ? refusal : reason);
    go_deaf(connection);
}

/* Replies */

/* `rest` is the start of a reply, which has to grow to `wanted`. */
static void await_more(struct connection *connection, struct slice rest, size_t wanted)
{
    if (connection->has_reported)
        connection->has_reported = call_queue_is_overdue(&connection->calls);
    if ((connection->state == ABANDONED && connection->calls.late_writes == 0) ||
        (connection->state == RETIRING && owes_nothing(connection)))
        hang_up(connection);
    /* Bytes that nobody asked for must not become the start of the next reply. */
    else if (rest.size > 0 && !awaits_replies(connection) && !connection->calls.awaits_end)
        end_for_reply(connection, "bytes that nobody asked for", rest);
    else
        stream_keep(&connection->stream, rest, wanted);
}

static void take_replies(struct connection *connection, struct slice input)
{
    struct backend *backend = connection->backend;
    /* A call's sender may submit another, and a large one is sent at once. */
    uint64_t sent = connection->stream.sent;
    size_t wanted = 0;
    size_t shared = 0;
    bool is_late = backend->permit && backend->serves_clients && clock_now() > *backend->permit;
    for (;;) {
        size_t skipped = connection->skip < input.size ? connection->skip : input.size;
        connection->skip -= skipped;
        input = slice_after(input, skipped);
        if (input.size == 0)
            break;
        if (shared > SHARING_MAX) {
            connection->is_sharing = true;
            stream_set_reading(&connection->stream, false);
            stream_wake(&connection->stream);
            break;
        }

        const struct call *first = connection->calls.first;
        struct reply reply;
        enum reply_status status =
            reply_parse(&reply, input, first && first->base64 ? first->key : SLICE(""));
        if (status == REPLY_MALFORMED) {
            end_for_reply(connection, "a malformed reply", input);
            return;
        }
        if (status == REPLY_NEEDS_LINE)
            break;
        bool usable = reply.value_size <= backend->value_max;
        if (status == REPLY_NEEDS_VALUE && usable) {
            wanted = reply.bytes.size;
            break;
        }
        reply.cas_offset = backend->server->cas_offset;
        bool is_void =
            is_late && first && !connection->calls.awaits_end && effect_is_write(first->effect);
        if (is_void)
            backend->on_unanswered(backend->server, first, CALL_FAILED);
        if (reply.value_size >= VALUE_UNEXPECTED && first && first->is_speculative)
            connection->reprieve = loop_now(backend->loop) + connection->timeout;
        if (!call_queue_answer(&connection->calls, &reply, sent, usable && !is_void)) {
            end_for_reply(connection, "a reply that fits no request", input);
            return;
        }
        if (!usable)
            LOG_LIMITED(LOG_WARNING,
                        "a stored value of %zu bytes is past limits.value, so it missed",
                        reply.value_size);
        if (reply.kind != REPLY_VERSION && reply.kind != REPLY_STATS)
            backend->strikes = 0;
        if (reply.kind == REPLY_VALUE && call_queue_shares_reply(&connection->calls))
            shared += usable ? reply.bytes.size : 0;
        else
            connection->skip = reply.bytes.size;
    }
    await_more(connection, input, wanted);
}

static void take_login_reply(struct connection *connection, struct slice input)
{
    const char *feed = memchr(input.data, '\n', input.size);
    if (!feed && input.size < REPLY_LINE_MAX) {
        stream_keep(&connection->stream, input, 0);
    } else if (slice_starts_with(input, SLICE(LOGIN_ERROR_MISSING))) {
        /* In a pipeline, memcached overwrites its refusal of the login with the next one. */
        end_for_reply(connection, "a refusal", SLICE(LOGIN_ERROR_WRONG));
    } else if (!feed || !login_has_passed(input)) {
        end_for_reply(connection, "a strange reply to the login", input);
    } else {
        connection->awaits_login = false;
        take_replies(connection, slice_between(feed + 1, input.data + input.size));
    }
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct connection *connection = argument;
    struct backend *backend = connection->backend;
    struct slice input;
    uint64_t before = connection->stream.received;
    enum stream_read result = stream_read(&connection->stream, &input);
    counter_add(&backend->stats->bytes_received, connection->stream.received - before);
    if (result == STREAM_MORE && connection->awaits_login) {
        take_login_reply(connection, input);
    } else if (result == STREAM_MORE) {
        take_replies(connection, input);
    } else if (result == STREAM_ENDED && !owes_nothing(connection)) {
        end_for_error(connection);
    } else if (result == STREAM_ENDED) {
        hang_up(connection);
        if (backend->on_hang_up)
            backend->on_hang_up(backend);
    }
}

/* Requests */

static void set_timer(struct connection *connection, int64_t due)
{
    connection->timer_due = due;
    loop_set_timer(&connection->timer, due - loop_now(connection->stream.loop));
}

/* The stream must not have failed. */
static void write_request(struct connection *connection, struct call *call,
                          const struct request *request)
{
    struct backend *backend = connection->backend;
    struct stream *stream = &connection->stream;
    if (!get_batch_lets_pass(&connection->gets, call, request))
        write_gets(connection);
    call->offset = end_of(connection);
    call->ends_line = true;
    char *end = request_write_line(stream_reserve(stream, REQUEST_WRITE_MAX), request, call->tag,
                                   backend->server->cas_offset);
    stream_commit(stream, put_slice(end, SLICE("\r\n")));
    if (request->verb->sends_value)
        stream_write(stream, request->value, SLICE("\r\n"));
    counter_add(&backend->stats->bytes_sent, end_of(connection) - call->offset);
    call_queue_add(&connection->calls, call);
}

/* What names no key makes nothing stale, and neither does a delete of the proxy's own. */
static bool needs_permit(const struct backend *backend, const struct call *call,
                         const struct request *request)
{
    if (backend->serves_clients)
        return call->key.size > 0;
    return call->effect != EFFECT_NONE && request->verb->id != VERB_DELETE &&
           request->verb->id != VERB_MD;
}

/* It reads the clock, since the process may have been paused after the request was admitted. */
static bool lacks_permit(const struct connection *connection)
{
    return connection->needs_permit && clock_now() > *connection->backend->permit;
}

/* Returns false once the stream has failed. */
static bool submit(struct connection *connection, struct call *call, const struct request *request,
                   int64_t timeout)
{
    if (connection->backend->permit) {
        connection->needs_permit |= needs_permit(connection->backend, call, request);
        /* A large value is sent at once, with all that waits before it. */
        if (request->value.size > VALUE_SMALL && lacks_permit(connection))
            return false;
    }
    if (connection->stream.error != 0)
        return false;
    call->tag = request->verb->is_tagged ? (connection->tag++ % TAG_MAX) + 1 : 0;
    call->verb = request->verb;
    call->base64 = request->base64;
    call->is_speculative = request->is_speculative;
    call->is_shared = false;
    call->deadline = loop_now(connection->stream.loop) + timeout;
    if (request->verb->syntax == SYNTAX_KEYS) {
        while (!get_batch_join(&connection->gets, call, request))
            write_gets(connection);
        stream_wake(&connection->stream);
    } else {
        write_request(connection, call, request);
    }
    connection->timeout = timeout;
    if (connection->timer_due == 0 || call->deadline < connection->timer_due)
        set_timer(connection, call->deadline);
    return true;
}

static void free_connection(struct connection *connection)
{
    hang_up(connection);
    task_cancel(&connection->stream.task);
    list_remove(&connection->link);
    free(connection);
}

/* At the end of a turn. */
static void attend(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, stream.task);
    struct stream *stream = &connection->stream;
    if (connection->state == CLOSED) {
        free_connection(connection);
        return;
    }
    write_gets(connection);
    task_cancel(task);
    if (connection->state < ABANDONED && lacks_permit(connection)) {
        abandon(connection);
        return;
    }
    stream_flush(stream);
    connection->needs_permit &= stream->output.size > 0;
    if (stream->error != 0)
        end_for_error(connection);
    else if (connection->state < ABANDONED && stream->output.size <= BACKLOG)
        release_waiters(connection->backend);
    if (connection->is_sharing && connection->state < DEAF) {
        connection->is_sharing = false;
        stream_set_reading(stream, true);
        take_replies(connection, stream_input(stream));
    }
}

/* Its own requests */

static void ask(struct connection *connection, struct call *call, enum verb_id verb,
                int64_t timeout)
{
    struct request request;
    request_init(&request, &verbs[verb], SLICE(""));
    if (!call->verb)
        submit(connection, call, &request, timeout);
}

static void finish_heartbeat(struct call *call, const struct reply *reply)
{
    (void)reply;
    call->verb = NULL;
}

static void finish_enquiry(struct call *call, const struct reply *reply)
{
    CONTAINER_OF(call, struct connection, enquiry)->identity = reply ? reply_identity(reply) : 0;
    /* The connection may outlive a timeout, and is then asked again. */
    if (!reply)
        call->verb = NULL;
}

static void finish_check(struct call *call, const struct reply *reply)
{
    struct connection *connection = CONTAINER_OF(call, struct connection, check);
    struct backend *backend = connection->backend;
    call->verb = NULL;
    if (reply && !reply_is_error(reply) && reply_identity(reply) == backend->server->identified_as)
        backend->is_trusted = backend->is_checked = connection->state < ABANDONED;
    else if (reply)
        stream_fail(&connection->stream, EPROTONOSUPPORT);
    else if (backend->failed_at != INT64_MAX)
        backend->failed_at = loop_now(backend->loop);
    release_waiters(backend);
}

/* Deadlines */

static void stay_idle(struct connection *connection, int64_t now)
{
    if (connection->backend->on_hang_up)
        return;
    if (connection->idle_end == end_of(connection))
        ask(connection, &connection->heartbeat, VERB_VERSION, connection->timeout);
    connection->idle_end = end_of(connection);
    if (connection->timer_due == 0 || connection->timer_due > now + HEARTBEAT_PERIOD)
        set_timer(connection, now + HEARTBEAT_PERIOD);
}

static void expire(struct connection *connection, int64_t now)
{
    struct backend *backend = connection->backend;
    if (!connection->has_reported && connection->calls.first->deadline <= now) {
        connection->has_reported = true;
        report(backend, FAULT_TIMEOUT,
               stream_awaits_handshake(&connection->stream) ? STREAM_HANDSHAKE_TIMEOUT
                                                            : "no reply within the timeout");
    }
    int64_t next = call_queue_expire(&connection->calls, &backend->loop->heap, now);
    if (call_queue_is_overdue(&connection->calls)) {
        backend->timed_out_at = now;
        release_waiters(backend);
    }
    /* A failed call's sender may have submitted a get, which is not in the queue yet. */
    if (connection->timer_due != 0 && connection->timer_due < next)
        next = connection->timer_due;
    if (next > now)
        set_timer(connection, next > now + TIMER_STEP ? next : now + TIMER_STEP);
    else
        abandon(connection);
}

static void review_abandoned(struct connection *connection, int64_t now)
{
    int64_t answering_since = connection->backend->server->answering_since;
    int64_t long_ago = now - ABANDONED_PATIENCE;
    if (answering_since != 0 && answering_since < long_ago && connection->abandoned_at < long_ago)
        hang_up(connection);
    else
        loop_set_timer(&connection->timer, SECOND);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    struct connection *connection = argument;
    int64_t now = loop_now(connection->stream.loop);
    if (connection->state >= ABANDONED) {
        review_abandoned(connection, now);
        return;
    }
    connection->was_paused = !connection->was_paused && now > connection->timer_due + PAUSE;
    connection->timer_due = 0;
    if (connection->calls.first && !connection->is_sharing)
        on_readable(socket, events, connection);
    if (connection->state >= ABANDONED)
        return;
    write_gets(connection);
    if (!connection->calls.first)
        stay_idle(connection, now);
    else if (connection->was_paused && connection->calls.first->deadline < now + PAUSE)
        set_timer(connection, now + PAUSE + connection->timeout / 2);
    else if (connection->reprieve > now)
        set_timer(connection, connection->reprieve);
    else
        expire(connection, now);
}

/* The backend */

__attribute__((noinline)) static bool open_connection(struct backend *backend)
{
    int socket = socket_connect(&backend->server->address);
    if (socket < 0) {
        report(backend, fault_of(errno), strerror(errno));
        return false;
    }
    struct connection *connection = backend->connection = must_calloc(1, sizeof *connection);
    connection->backend = backend;
    connection->calls =
        (struct call_queue){.server = backend->server, .report = backend->on_unanswered};
    evtimer_assign(&connection->timer, backend->loop->base, on_timer, connection);
    connection->heartbeat = (struct call){.finish = finish_heartbeat, .key = SLICE("")};
    connection->check = (struct call){.finish = finish_check, .key = SLICE("")};
    connection->enquiry = (struct call){.finish = finish_enquiry, .key = SLICE("")};
    stream_init(&connection->stream, backend->loop, PHASE_SERVERS, attend);
    stream_open(&connection->stream, socket, backend->tls, on_readable);
    connection->awaits_login = backend->login != NULL;
    if (backend->login)
        stream_write(&connection->stream, slice_of(backend->login), SLICE(""));
    list_append(&backend->connections, &connection->link);
    return true;
}

static bool is_refusing(const struct backend *backend)
{
    if (backend->connection)
        return call_queue_is_overdue(&backend->connection->calls);
    return backend->failed_at != 0 && backend->failed_at >= backend->server->confirmed_at;
}

static bool is_connected(struct backend *backend)
{
    return !is_refusing(backend) && (backend->connection || open_connection(backend));
}

static unsigned abilities_of(const struct backend *backend)
{
    return atomic_load_explicit(&backend->server->abilities, memory_order_relaxed);
}

bool backend_takes(const struct backend *backend, const struct request *request)
{
    struct request room;
    unsigned abilities = abilities_of(backend);
    return !(request->verb->needs & ~abilities) || dialect_adapt(abilities, request, &room);
}

bool backend_submit(struct backend *backend, struct call *call, const struct request *request,
                    int64_t timeout)
{
    struct request room;
    if (request->verb->needs & ~abilities_of(backend))
        request = dialect_adapt(abilities_of(backend), request, &room);
    if (request && is_connected(backend) && submit(backend->connection, call, request, timeout))
        return true;
    backend->on_unanswered(backend->server, call, CALL_UNSENT);
    return false;
}

bool backend_refuses(struct backend *backend, const struct call *call)
{
    if (!is_refusing(backend))
        return false;
    backend->on_unanswered(backend->server, call, CALL_UNSENT);
    return true;
}

bool backend_holds_back(struct backend *backend, const struct request *request, int64_t timeout,
                        struct task *waiter)
{
    if (!is_connected(backend) || backend->connection->stream.error != 0)
        return false;
    struct connection *connection = backend->connection;
    if (!backend->is_trusted)
        backend->is_trusted = backend->lost_at < backend->server->identified_at;
    if (!backend->is_trusted || (!backend->is_checked && dialect_can_be_misread(request)))
        ask(connection, &connection->check,
            backend->server->identified_as != 0 ? VERB_STATS : VERB_VERSION, timeout);
    else if (request->value.size <= VALUE_SMALL || connection->stream.output.size <= BACKLOG)
        return false;
    list_append(&backend->waiters, &waiter->link);
    return true;
}

bool backend_is_crowded(const struct backend *backend)
{
    const struct connection *connection = backend->connection;
    return connection && connection->calls.count + connection->gets.count >= CROWD;
}

void backend_identify(struct backend *backend, int64_t timeout)
{
    if (is_connected(backend))
        ask(backend->connection, &backend->connection->enquiry, VERB_STATS, timeout);
}

uint64_t backend_identity(const struct backend *backend)
{
    return backend->connection ? backend->connection->identity : 0;
}

void backend_mark(struct backend *backend)
{
    if (!backend->connection)
        return;
    write_gets(backend->connection);
    backend->connection->mark = end_of(backend->connection);
}

bool backend_owes_marked(const struct backend *backend)
{
    const struct connection *connection = backend->connection;
    return connection && call_queue_owes_before(&connection->calls, connection->mark);
}

size_t backend_weight(const struct backend *backend)
{
    const struct connection *connection = backend->connection;
    if (!connection)
        return 0;
    return stream_weight(&connection->stream) + connection->calls.count * CALL_WEIGHT;
}

void backend_shed(struct backend *backend, const char *reason)
{
    /* Or the backlog would build up again at once, from the keys that are now in doubt. */
    backend->failed_at = loop_now(backend->loop);
    report(backend, FAULT_LOCAL, reason);
    abandon(backend->connection);
}

void backend_give_up(struct backend *backend)
{
    if (backend->connection && !owes_nothing(backend->connection))
        abandon(backend->connection);
}

static void retire(struct connection *connection)
{
    enter(connection, RETIRING);
    if (owes_nothing(connection))
        hang_up(connection);
}

void backend_set_login(struct backend *backend, const char *login)
{
    if (login && backend->login ? strcmp(login, backend->login) == 0 : login == backend->login)
        return;
    free(backend->login);
    backend->login = login ? must(strdup(login)) : NULL;
    if (backend->connection)
        retire(backend->connection);
}

void backend_set_tls(struct backend *backend, struct tls_profile *tls)
{
    struct tls_profile *old = backend->tls;
    struct connection *connection = backend->connection;
    backend->tls = tls_profile_retain(tls);
    if (connection && !tls_profile_agrees(old, tls))
        retire(connection);
    tls_profile_release(old);
}

struct backend *backend_new(struct loop *loop, struct server *server, unsigned thread)
{
    struct backend *backend = must_calloc(1, sizeof *backend);
    *backend = (struct backend){.loop = loop, .server = server, .stats = &server->stats[thread]};
    list_init(&backend->connections);
    list_init(&backend->waiters);
    return backend;
}

void backend_free(struct backend *backend)
{
    if (!backend)
        return;
    backend->failed_at = INT64_MAX;
    LIST_EACH (link, &backend->connections)
        free_connection(CONTAINER_OF(link, struct connection, link));
    tls_profile_release(backend->tls);
    free(backend->login);
    free(backend);
}
