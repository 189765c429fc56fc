#include "proxy/connection.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "net/socket.h"
#include "protocol/reply.h"
#include "protocol/request_write.h"
#include "proxy/backend.h"
#include "route/journal.h"
#include "route/server.h"

#define TAG_MAX 99999
/* Deadlines are looked at no more often than this. */
#define TIMER_STEP (5 * MILLISECOND)
/* A timer that fires this late shows that the proxy itself was held up. */
#define PAUSE (50 * MILLISECOND)
#define HEARTBEAT_PERIOD (3 * SECOND)
/* A server that has answered probes for this long has run whatever reached it. Closing the orphan
 * then discards the rest. */
#define ORPHAN_PATIENCE (30 * SECOND)

/* Writing */

static void note_written(struct connection *connection, uint64_t from)
{
    counter_add(&connection->backend->tally->bytes_sent, connection_end(connection) - from);
}

/* Writes the fused gets, and queues their calls even if the stream has failed. */
static void close_line(struct connection *connection)
{
    struct fuse *fuse = &connection->fuse;
    if (!fuse->first)
        return;
    struct request head;
    request_init(&head, fuse->first->verb, SLICE(""));
    head.exptime = fuse->exptime;
    uint64_t offset = connection_end(connection);
    char *start = stream_reserve(&connection->stream, REQUEST_WRITE_MAX + fuse->size);
    char *end = start ? request_write_line(start, &head, 0, 0) : NULL;
    for (struct call *call = fuse->first, *next; call; call = next) {
        next = call->next;
        call->offset = offset + (start && call != fuse->first ? (size_t)(end - start) : 0);
        call->ends_line = !next;
        call_queue_add(&connection->calls, call);
        if (start)
            end = put_slice(put_slice(end, SLICE(" ")), call->key);
    }
    if (start)
        stream_commit(&connection->stream, put_slice(end, SLICE("\r\n")));
    note_written(connection, offset);
    *fuse = (struct fuse){0};
}

static void write_get(struct connection *connection, struct call *call,
                      const struct request *request)
{
    while (!fuse_join(&connection->fuse, call, request))
        close_line(connection);
    stream_wake(&connection->stream);
}

static bool write_other(struct connection *connection, struct call *call,
                        const struct request *request)
{
    struct stream *stream = &connection->stream;
    if (!fuse_lets_pass(&connection->fuse, call, request))
        close_line(connection);
    call->offset = connection_end(connection);
    call->ends_line = true;
    char *start = stream_reserve(stream, REQUEST_WRITE_MAX);
    if (!start)
        return false;
    char *end =
        request_write_line(start, request, call->tag, connection->backend->server->cas_offset);
    stream_commit(stream, put_slice(end, SLICE("\r\n")));
    if (request->verb->sends_value)
        stream_write(stream, request->value, SLICE("\r\n"));
    note_written(connection, call->offset);
    call_queue_add(&connection->calls, call);
    return true;
}

static bool owes_nothing(const struct connection *connection)
{
    return !connection->calls.first && !connection->fuse.first;
}

/* Ending */

static void report(struct backend *backend, enum fault fault, const char *reason)
{
    counter_add(&backend->tally->faults[fault], 1);
    backend->on_fault(backend, fault, reason);
}

static enum fault fault_of(int error)
{
    if (error == ENOMEM || error == EMFILE || error == ENFILE || error == ENOBUFS ||
        error == EADDRNOTAVAIL)
        return FAULT_LOCAL;
    return error == ECONNRESET || error == EPIPE ? FAULT_BROKEN : FAULT_REFUSED;
}

static void release_waiters(struct backend *backend)
{
    list_take_all(&backend->loop->tasks[PHASE_CLIENTS], &backend->waiters);
}

static void wake_after(struct connection *connection, int64_t delay)
{
    if (!loop_try_timer(&connection->timer, delay))
        stream_fail(&connection->stream, ENOMEM);
}

static bool is_current(const struct connection *connection)
{
    return connection->backend->connection == connection;
}

static void step_aside(struct connection *connection)
{
    if (!is_current(connection))
        return;
    close_line(connection);
    connection->backend->connection = NULL;
    release_waiters(connection->backend);
}

/* The end of the turn frees it. */
static void hang_up(struct connection *connection)
{
    uint64_t sent = connection->stream.sent;
    step_aside(connection);
    int socket = stream_detach(&connection->stream);
    if (socket >= 0)
        socket_abort(socket);
    evtimer_del(&connection->timer);
    stream_wake(&connection->stream);
    call_queue_fail(&connection->calls, sent);
    if (connection->doubts_all)
        journal_end_doubt_all(connection->calls.journal);
    connection->doubts_all = false;
}

void connection_free(struct connection *connection)
{
    hang_up(connection);
    task_cancel(&connection->stream.task);
    list_remove(&connection->link);
    free(connection);
}

/* Nobody waits for any of its calls now. */
static void give_up(struct connection *connection)
{
    struct stream *stream = &connection->stream;
    step_aside(connection);
    call_queue_cut(&connection->calls, stream->sent, connection_end(connection));
    buffer_drop(&stream->output, &stream->loop->heap, stream->output.size);
    connection->orphaned_at = loop_now(stream->loop);
    if (connection->calls.doubts > 0)
        wake_after(connection, SECOND);
    else
        hang_up(connection);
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

/* Its replies can no longer be followed, but the server may yet run the writes that it was sent.
 * It closes the connection once it has read to the end of them. */
static void stop_listening(struct connection *connection)
{
    if (connection->stream.socket < 0)
        return;
    int socket = stream_detach(&connection->stream);
    shutdown(socket, SHUT_WR);
    stream_open(&connection->stream, socket, NULL, on_noise);
}

/* With no memory for ghosts, nothing can say which keys were written. */
static void doubt_all(struct connection *connection)
{
    connection->doubts_all = true;
    journal_begin_doubt_all(connection->calls.journal);
    call_queue_fail(&connection->calls, connection->stream.sent);
    connection->orphaned_at = loop_now(connection->stream.loop);
    wake_after(connection, SECOND);
    stop_listening(connection);
}

static void fail_calls(struct connection *connection)
{
    step_aside(connection);
    if (call_queue_expire(&connection->calls, &connection->stream.loop->heap, INT64_MAX) == 0)
        give_up(connection);
    else if (call_queue_writes_before(&connection->calls, connection->stream.sent))
        doubt_all(connection);
    else
        hang_up(connection);
}

static void drop(struct connection *connection, enum fault fault, const char *reason)
{
    int error = connection->stream.error;
    if (is_current(connection))
        report(connection->backend, fault, reason);
    if (fault == FAULT_BAD_REPLY ||
        ((error == EPROTO || error == ENOMEM) && connection->stream.sent > 0)) {
        fail_calls(connection);
        stop_listening(connection);
    } else {
        hang_up(connection);
    }
}

static void drop_for_error(struct connection *connection)
{
    int error = connection->stream.error;
    if (error == 0)
        drop(connection, FAULT_BROKEN, "it closed the connection");
    else
        drop(connection, fault_of(error), stream_problem(&connection->stream));
}

static void review_orphan(struct connection *connection)
{
    int64_t long_ago = loop_now(connection->stream.loop) - ORPHAN_PATIENCE;
    int64_t answering_since = connection->backend->server->answering_since;
    if (answering_since != 0 && answering_since < long_ago && connection->orphaned_at < long_ago)
        hang_up(connection);
    else
        wake_after(connection, SECOND);
}

/* Replies */

static bool awaits_replies(const struct connection *connection)
{
    return connection->calls.first && connection->calls.first->offset < connection->stream.sent;
}

static void drop_for_reply(struct connection *connection, const char *fault, struct slice input)
{
    /* Only the first word is shown, since keys and values are often secrets. */
    char reason[128];
    int size = 0;
    while ((size_t)size < input.size && size < 16 && input.data[size] > ' ' &&
           input.data[size] <= '~')
        size++;
    (void)snprintf(reason, sizeof reason, "it sent %s, starting with \"%.*s\"", fault, size,
                   input.data);
    drop(connection, FAULT_BAD_REPLY, reason);
}

/* `rest` is the start of a reply, which has to grow to `wanted`. */
static void await_more(struct connection *connection, struct slice rest, size_t wanted)
{
    const struct call *next = connection->calls.first;
    pace_answered(&connection->pace, next ? next->offset : UINT64_MAX,
                  loop_now(connection->stream.loop));
    if (connection->stream.output.size > 0 || connection->fuse.first)
        stream_wake(&connection->stream);
    if (connection->has_reported)
        connection->has_reported = call_queue_is_overdue(&connection->calls);
    if ((connection->orphaned_at != 0 && connection->calls.doubts == 0) ||
        (connection->is_retiring && owes_nothing(connection)))
        hang_up(connection);
    /* Bytes that nobody asked for must not become the start of the next reply. */
    else if (rest.size > 0 && !awaits_replies(connection) && !connection->calls.awaits_end)
        drop_for_reply(connection, "bytes that nobody asked for", rest);
    else
        stream_keep(&connection->stream, rest, wanted);
}

static void take_replies(struct connection *connection, struct slice input)
{
    struct backend *backend = connection->backend;
    /* A call's owner may submit another, and a large one is sent at once. */
    uint64_t sent = connection->stream.sent;
    size_t wanted = 0;
    for (;;) {
        size_t skipped = connection->skip < input.size ? connection->skip : input.size;
        connection->skip -= skipped;
        input = slice_after(input, skipped);
        if (input.size == 0)
            break;

        const struct call *first = connection->calls.first;
        struct reply reply;
        enum reply_status status =
            reply_parse(&reply, input, first && first->base64 ? first->key : SLICE(""));
        if (status == REPLY_MALFORMED) {
            drop_for_reply(connection, "a malformed reply", input);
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
        if (!call_queue_answer(&connection->calls, &reply, sent, usable)) {
            drop_for_reply(connection, "a reply that fits no request", input);
            return;
        }
        if (!usable)
            LOG_LIMITED(LOG_WARNING,
                        "a stored value of %zu bytes is past limits.value, so it missed",
                        reply.value_size);
        if (reply.kind != REPLY_VERSION && reply.kind != REPLY_STATS)
            backend->strikes = 0;
        connection->skip = reply.bytes.size;
    }
    await_more(connection, input, wanted);
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct connection *connection = argument;
    struct backend *backend = connection->backend;
    struct slice input;
    uint64_t before = connection->stream.received;
    enum stream_read result = stream_read(&connection->stream, &input);
    counter_add(&backend->tally->bytes_received, connection->stream.received - before);
    if (result == STREAM_MORE) {
        take_replies(connection, input);
    } else if (result == STREAM_ENDED && !owes_nothing(connection)) {
        drop_for_error(connection);
    } else if (result == STREAM_ENDED) {
        hang_up(connection);
        if (backend->on_hang_up)
            backend->on_hang_up(backend);
    }
}

/* Requests */

static void attend(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, stream.task);
    struct stream *stream = &connection->stream;
    if (stream->socket < 0) {
        connection_free(connection);
        return;
    }
    if (stream->error == 0 && stream->output.size < STREAM_LARGE &&
        pace_prefers_waiting(&connection->pace) && awaits_replies(connection))
        return;
    close_line(connection);
    task_cancel(task);
    if (stream->output.size > 0)
        pace_sent(&connection->pace, connection_end(connection), loop_now(stream->loop));
    stream_flush(stream);
    if (stream->error != 0)
        drop_for_error(connection);
    else if (is_current(connection) && !connection_has_backlog(connection))
        release_waiters(connection->backend);
}

static void set_timer(struct connection *connection, int64_t due)
{
    connection->timer_due = due;
    wake_after(connection, due - loop_now(connection->stream.loop));
}

bool connection_submit(struct connection *connection, struct call *call,
                       const struct request *request, int64_t timeout)
{
    if (connection->stream.error != 0)
        return false;
    call->tag = request->verb->is_tagged ? (connection->tag++ % TAG_MAX) + 1 : 0;
    call->verb = request->verb;
    call->base64 = request->base64;
    call->deadline = loop_now(connection->stream.loop) + timeout;
    if (request->verb->syntax == SYNTAX_KEYS)
        write_get(connection, call, request);
    else if (!write_other(connection, call, request))
        return false;
    connection->timeout = timeout;
    if (connection->timer_due == 0 || call->deadline < connection->timer_due)
        set_timer(connection, call->deadline);
    return true;
}

static void ask(struct connection *connection, struct call *call, enum verb_id verb,
                int64_t timeout)
{
    struct request request;
    request_init(&request, &verbs[verb], SLICE(""));
    connection_submit(connection, call, &request, timeout);
}

static void finish_heartbeat(struct call *call, const struct reply *reply)
{
    (void)call, (void)reply;
}

static void finish_enquiry(struct call *call, const struct reply *reply)
{
    CONTAINER_OF(call, struct connection, enquiry)->identity = reply ? reply_identity(reply) : 0;
    /* The connection may outlive a timeout, and is then asked again. */
    if (!reply)
        call->verb = NULL;
}

void connection_identify(struct connection *connection, int64_t timeout)
{
    if (!connection->enquiry.verb)
        ask(connection, &connection->enquiry, VERB_STATS, timeout);
}

/* Deadlines */

static void stay_idle(struct connection *connection, int64_t now)
{
    if (connection->backend->on_hang_up)
        return;
    if (connection->idle_end == connection_end(connection))
        ask(connection, &connection->heartbeat, VERB_VERSION, connection->timeout);
    connection->idle_end = connection_end(connection);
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
    /* A failed call's owner may have submitted a get, which is not in the queue yet. */
    if (connection->timer_due != 0 && connection->timer_due < next)
        next = connection->timer_due;
    if (next > now)
        set_timer(connection, next > now + TIMER_STEP ? next : now + TIMER_STEP);
    else
        fail_calls(connection);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    struct connection *connection = argument;
    if (connection->orphaned_at != 0) {
        review_orphan(connection);
        return;
    }
    int64_t now = loop_now(connection->stream.loop);
    connection->was_paused = !connection->was_paused && now > connection->timer_due + PAUSE;
    connection->timer_due = 0;
    if (connection->calls.first)
        on_readable(socket, events, connection);
    if (!is_current(connection))
        return;
    close_line(connection);
    if (!connection->calls.first)
        stay_idle(connection, now);
    else if (connection->was_paused && connection->calls.first->deadline < now + PAUSE)
        set_timer(connection, now + PAUSE + connection->timeout / 2);
    else
        expire(connection, now);
}

void connection_retire(struct connection *connection)
{
    connection->is_retiring = true;
    if (owes_nothing(connection))
        hang_up(connection);
}

void connection_mark(struct connection *connection)
{
    close_line(connection);
    connection->mark = connection_end(connection);
}

void connection_shed(struct connection *connection, const char *reason)
{
    report(connection->backend, FAULT_LOCAL, reason);
    fail_calls(connection);
}

__attribute__((noinline)) bool connection_open(struct backend *backend)
{
    struct connection *connection = calloc(1, sizeof *connection);
    int socket = connection ? socket_connect(&backend->server->address) : -1;
    if (socket < 0) {
        report(backend, fault_of(errno), strerror(errno));
        free(connection);
        return false;
    }
    connection->backend = backend;
    connection->calls.journal = backend->server->journal;
    evtimer_assign(&connection->timer, backend->loop->base, on_timer, connection);
    connection->heartbeat = (struct call){.finish = finish_heartbeat, .key = SLICE("")};
    connection->enquiry = (struct call){.finish = finish_enquiry, .key = SLICE("")};
    stream_init(&connection->stream, backend->loop, PHASE_SERVERS, attend);
    stream_open(&connection->stream, socket, backend->tls, on_readable);
    list_append(&backend->connections, &connection->link);
    backend->connection = connection;
    return true;
}
