#include "proxy/backend.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/socket.h"
#include "net/stream.h"
#include "protocol/reply.h"
#include "protocol/request_write.h"
#include "proxy/call.h"
#include "proxy/fuse.h"
#include "proxy/pace.h"
#include "route/server.h"

/* About what a call and its owner take. */
#define CALL_WEIGHT 256
#define TAG_MAX 99999
#define BACKLOG_MAX (256U << 10)
/* Deadlines are looked at no more often than this. */
#define TIMER_STEP (5 * MILLISECOND)
/* A timer that fires this late shows that the proxy itself was held up. */
#define PAUSE (50 * MILLISECOND)

struct backend {
    struct stream stream;
    struct call_queue calls;
    uint64_t earlier_bytes; /* given to earlier connections */
    struct fuse fuse;
    unsigned tag; /* the latest given to a call */
    size_t skip;  /* what is left of a value that is being dropped */
    size_t value_max;
    struct list waiters;
    struct pace pace;

    struct event *timer;
    int64_t timer_due; /* or 0 */
    int64_t timeout;   /* of the latest call */
    int64_t refused_at;
    int64_t timed_out_at;
    bool was_paused;
    bool is_failing;
    bool is_probing; /* after a timeout, until the server answers `probe` */
    struct call probe;
    struct server *server;
    struct server_tally *tally;
};

static void report_failure(struct backend *backend, enum fault fault, const char *reason)
{
    counter_add(&backend->tally->faults[fault], 1);
    if (!atomic_exchange(&backend->server->is_failing, true))
        LOG_LIMITED(LOG_WARNING, "server %s failed: %s", backend->server->name, reason);
    backend->is_failing = true;
}

static void report_recovery(struct backend *backend)
{
    if (atomic_exchange(&backend->server->is_failing, false))
        LOG_LIMITED(LOG_INFO, "server %s answers again", backend->server->name);
    backend->is_failing = false;
}

static enum fault fault_of(int error)
{
    if (error == ENOMEM || error == EMFILE || error == ENFILE || error == ENOBUFS ||
        error == EADDRNOTAVAIL)
        return FAULT_LOCAL;
    return error == ECONNRESET || error == EPIPE ? FAULT_BROKEN : FAULT_REFUSED;
}

static uint64_t sent_offset(const struct backend *backend)
{
    return backend->earlier_bytes + backend->stream.sent;
}

static bool awaits_replies(const struct backend *backend)
{
    return backend->calls.first && backend->calls.first->offset < sent_offset(backend);
}

static void close_line(struct backend *backend)
{
    if (!backend->fuse.first)
        return;
    stream_write(&backend->stream, SLICE("\r\n"), SLICE(""));
    counter_add(&backend->tally->bytes_sent, strlen("\r\n"));
    backend->fuse.first = NULL;
}

static void release_waiters(struct backend *backend)
{
    list_take_all(&backend->stream.loop->tasks[PHASE_CLIENTS], &backend->waiters);
}

static void disconnect(struct backend *backend)
{
    backend->earlier_bytes = backend_mark(backend);
    int socket = stream_detach(&backend->stream);
    if (socket >= 0)
        socket_abort(socket);
    backend->fuse.first = NULL;
    backend->skip = 0;
    backend->pace = (struct pace){0};
    release_waiters(backend);
    call_queue_fail(&backend->calls);
}

void backend_drop(struct backend *backend, enum fault fault, const char *reason)
{
    report_failure(backend, fault, reason);
    disconnect(backend);
}

static void drop_for_error(struct backend *backend)
{
    int error = backend->stream.error;
    if (error == 0)
        backend_drop(backend, FAULT_BROKEN, "it closed the connection");
    else
        backend_drop(backend, fault_of(error), strerror(error));
}

/* Replies */

static void drop_for_reply(struct backend *backend, const char *fault, struct slice input)
{
    /* Only the first word is shown, since keys and values are often secrets. */
    char reason[128];
    int size = 0;
    while ((size_t)size < input.size && size < 16 && input.data[size] > ' ' &&
           input.data[size] <= '~')
        size++;
    (void)snprintf(reason, sizeof reason, "it sent %s, starting with \"%.*s\"", fault, size,
                   input.data);
    backend_drop(backend, FAULT_BAD_REPLY, reason);
}

static void take_replies(struct backend *backend, struct slice input)
{
    size_t wanted = 0;
    for (;;) {
        size_t skipped = backend->skip < input.size ? backend->skip : input.size;
        backend->skip -= skipped;
        input = slice_after(input, skipped);
        if (input.size == 0)
            break;

        const struct call *first = backend->calls.first;
        struct reply reply;
        enum reply_status status =
            reply_parse(&reply, input, first && first->base64 ? first->key : SLICE(""));
        if (status == REPLY_MALFORMED) {
            drop_for_reply(backend, "a malformed reply", input);
            return;
        }
        if (status == REPLY_NEEDS_LINE)
            break;
        bool usable = reply.value_size <= backend->value_max;
        if (status == REPLY_NEEDS_VALUE && usable) {
            wanted = reply.bytes.size;
            break;
        }
        if (!call_queue_answer(&backend->calls, &reply, sent_offset(backend), usable)) {
            drop_for_reply(backend, "a reply that fits no request", input);
            return;
        }
        if (!usable)
            LOG_LIMITED(LOG_WARNING,
                        "a stored value of %zu bytes is past limits.value, so it missed",
                        reply.value_size);
        if (backend->is_failing || backend->server->is_failing)
            report_recovery(backend);
        backend->skip = reply.bytes.size;
    }
    const struct call *next = backend->calls.first;
    pace_answered(&backend->pace, next ? next->offset : UINT64_MAX, loop_now(backend->stream.loop));
    if (backend->stream.output.size > 0)
        stream_wake(&backend->stream);
    /* Bytes that nobody asked for must not become the start of the next reply. */
    if (input.size > 0 && !awaits_replies(backend) && !backend->calls.awaits_end)
        drop_for_reply(backend, "bytes that nobody asked for", input);
    else
        stream_keep(&backend->stream, input, wanted);
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct backend *backend = argument;
    struct slice input;
    uint64_t before = backend->stream.received;
    enum stream_read result = stream_read(&backend->stream, &input);
    counter_add(&backend->tally->bytes_received, backend->stream.received - before);
    if (result == STREAM_MORE)
        take_replies(backend, input);
    else if (result == STREAM_ENDED && !backend->calls.first)
        disconnect(backend);
    else if (result == STREAM_ENDED)
        drop_for_error(backend);
}

/* Deadlines */

static void set_timer(struct backend *backend, int64_t due)
{
    backend->timer_due = due;
    loop_set_timer(backend->timer, due - loop_now(backend->stream.loop));
}

static void finish_probe(struct call *call, const struct reply *reply)
{
    (void)reply;
    CONTAINER_OF(call, struct backend, probe)->is_probing = false;
}

/* Clients' requests fail at once until the server has answered on a new connection. */
static void start_probe(struct backend *backend)
{
    struct request request;
    request_init(&request, &verbs[VERB_VERSION], SLICE(""));
    backend->is_probing = backend_submit(backend, &backend->probe, &request, backend->timeout);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    struct backend *backend = argument;
    struct loop *loop = backend->stream.loop;
    int64_t now = loop_now(loop);
    backend->was_paused = !backend->was_paused && now > backend->timer_due + PAUSE;
    backend->timer_due = 0;
    if (backend->calls.first)
        on_readable(socket, events, backend);
    if (!backend->calls.first)
        return;
    if (backend->was_paused) {
        set_timer(backend, now + PAUSE);
        return;
    }

    close_line(backend); /* Its first call may be about to go. */
    int64_t next = call_queue_expire(&backend->calls, &loop->heap, now);
    if (call_queue_is_overdue(&backend->calls)) {
        report_failure(backend, FAULT_TIMEOUT, "no reply within the timeout");
        backend->timed_out_at = now;
        release_waiters(backend);
    }
    if (next != 0) {
        set_timer(backend, next > now + TIMER_STEP ? next : now + TIMER_STEP);
    } else {
        disconnect(backend);
        start_probe(backend);
    }
}

/* Requests */

static void attend(struct task *task)
{
    struct backend *backend = CONTAINER_OF(task, struct backend, stream.task);
    if (backend->stream.error == 0 && backend->stream.output.size < STREAM_LARGE &&
        pace_prefers_waiting(&backend->pace) && awaits_replies(backend))
        return;
    close_line(backend);
    task_cancel(task);
    if (backend->stream.output.size > 0)
        pace_sent(&backend->pace, backend_mark(backend), loop_now(backend->stream.loop));
    stream_flush(&backend->stream);
    if (backend->stream.error != 0)
        drop_for_error(backend);
    else if (backend->stream.output.size <= BACKLOG_MAX)
        release_waiters(backend);
}

static bool connect_once(struct backend *backend)
{
    int64_t now = loop_now(backend->stream.loop);
    if (backend->refused_at == now)
        return false;
    int socket = socket_connect(&backend->server->address);
    if (socket < 0) {
        report_failure(backend, fault_of(errno), strerror(errno));
        backend->refused_at = now;
        return false;
    }
    stream_open(&backend->stream, socket, on_readable);
    return true;
}

/* Returns false once the stream has failed. */
static bool write_request(struct backend *backend, struct call *call, const struct request *request)
{
    struct stream *stream = &backend->stream;
    bool joins = fuse_join(&backend->fuse, call, request);
    if (!joins)
        close_line(backend);
    call->offset = backend_mark(backend);
    char *start = stream_reserve(stream, joins ? 1 + request->key.size : REQUEST_WRITE_MAX);
    if (!start)
        return false;
    if (joins) {
        backend->calls.last->ends_line = false;
        stream_commit(stream, put_slice(put_slice(start, SLICE(" ")), request->key));
        return true;
    }

    char *end = request_write_line(start, request, call->tag);
    if (request->verb->syntax == SYNTAX_KEYS)
        fuse_open(&backend->fuse, call, request, (size_t)(end - start));
    else
        end = put_slice(end, SLICE("\r\n"));
    stream_commit(stream, end);
    if (request->verb->sends_value)
        stream_write(stream, request->value, SLICE("\r\n"));
    return true;
}

static bool is_refusing(const struct backend *backend)
{
    return backend->is_probing || call_queue_is_overdue(&backend->calls);
}

bool backend_submit(struct backend *backend, struct call *call, const struct request *request,
                    int64_t timeout)
{
    if (is_refusing(backend) || (backend->stream.socket < 0 && !connect_once(backend)))
        return false;
    call->tag = request->verb->is_tagged ? (backend->tag++ % TAG_MAX) + 1 : 0;
    if (!write_request(backend, call, request))
        return false;
    counter_add(&backend->tally->bytes_sent, backend_mark(backend) - call->offset);

    call->verb = request->verb;
    call->base64 = request->base64;
    call->ends_line = true;
    call->deadline = loop_now(backend->stream.loop) + timeout;
    call_queue_add(&backend->calls, call);
    backend->timeout = timeout;
    if (backend->timer_due == 0 || call->deadline < backend->timer_due)
        set_timer(backend, call->deadline);
    return true;
}

bool backend_holds_back(struct backend *backend, struct task *waiter)
{
    if (backend->stream.output.size <= BACKLOG_MAX || is_refusing(backend))
        return false;
    list_append(&backend->waiters, &waiter->link);
    return true;
}

bool backend_timed_out_since(const struct backend *backend, int64_t time)
{
    return backend->timed_out_at > time;
}

uint64_t backend_mark(const struct backend *backend)
{
    return sent_offset(backend) + backend->stream.output.size;
}

bool backend_owes_before(const struct backend *backend, uint64_t mark)
{
    return call_queue_owes_before(&backend->calls, mark);
}

size_t backend_weight(const struct backend *backend)
{
    return stream_weight(&backend->stream) + backend->calls.count * CALL_WEIGHT;
}

struct backend *backend_new(struct loop *loop, struct server *server, unsigned worker)
{
    struct backend *backend = must_calloc(1, sizeof *backend);
    stream_init(&backend->stream, loop, PHASE_SERVERS, attend);
    list_init(&backend->waiters);
    backend->timer = must(evtimer_new(loop->base, on_timer, backend));
    backend->probe = (struct call){.finish = finish_probe, .key = SLICE("")};
    backend->server = server;
    backend->tally = &server->tallies[worker];
    return backend;
}

struct server_tally *backend_tally(const struct backend *backend)
{
    return backend->tally;
}

void backend_limit_values(struct backend *backend, size_t size)
{
    backend->value_max = size;
}

void backend_free(struct backend *backend)
{
    if (!backend)
        return;
    disconnect(backend);
    event_free(backend->timer);
    free(backend);
}
