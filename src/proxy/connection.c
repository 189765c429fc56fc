#include "proxy/connection.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "net/socket.h"
#include "protocol/dialect.h"
#include "protocol/reply.h"
#include "protocol/request.h"
#include "proxy/backend.h"
#include "proxy/closing.h"
#include "proxy/outbox.h"
#include "route/server.h"

#define TAG_MAX 99999
/* Deadlines are looked at no more often than this. */
#define TIMER_STEP (5 * MILLISECOND)
/* A timer that fires this late shows that the proxy itself was held up. */
#define PAUSE (50 * MILLISECOND)
#define HEARTBEAT_PERIOD (3 * SECOND)

static bool owes_nothing(const struct connection *connection)
{
    return !connection->calls.first && !connection->fuse.first;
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
    const char *refusal = dialect_refusal(input);
    connection->backend->server->refusal = refusal;
    closing_drop(connection, FAULT_BAD_REPLY, refusal ? refusal : reason);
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
        closing_hang_up(connection);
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
        closing_drop_for_error(connection);
    } else if (result == STREAM_ENDED) {
        closing_hang_up(connection);
        if (backend->on_hang_up)
            backend->on_hang_up(backend);
    }
}

/* Requests */

static void on_pace_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct connection *connection = argument;
    pace_stop_waiting(&connection->pace);
    stream_wake(&connection->stream);
}

/* Whether the next batch waits for a reply. The timer is left to run when that reply comes, and
 * ends whichever wait it finds, so that it is set once for many batches. */
static bool holds_batch(struct connection *connection)
{
    const struct stream *stream = &connection->stream;
    if (stream->error != 0 || stream->output.size >= STREAM_LARGE || !awaits_replies(connection) ||
        !pace_prefers_waiting(&connection->pace, stream->sent, connection->timeout))
        return false;
    return evtimer_pending(&connection->pace_timer, NULL) ||
           loop_try_timer(&connection->pace_timer, pace_longest_wait(connection->timeout));
}

static void attend(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, stream.task);
    struct stream *stream = &connection->stream;
    if (stream->socket < 0) {
        connection_free(connection);
        return;
    }
    if (holds_batch(connection))
        return;
    outbox_close_line(connection);
    task_cancel(task);
    if (stream->output.size > 0)
        pace_sent(&connection->pace, connection_end(connection), loop_now(stream->loop));
    stream_flush(stream);
    if (stream->error != 0)
        closing_drop_for_error(connection);
    else if (connection_is_current(connection) && !connection_has_backlog(connection))
        backend_release_waiters(connection->backend);
}

static void set_timer(struct connection *connection, int64_t due)
{
    connection->timer_due = due;
    connection_wake_after(connection, due - loop_now(connection->stream.loop));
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
    if (!outbox_add(connection, call, request))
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

static void finish_greeting(struct call *call, const struct reply *reply)
{
    struct connection *connection = CONTAINER_OF(call, struct connection, greeting);
    struct backend *backend = connection->backend;
    call->verb = NULL;
    if (reply && !reply_is_error(reply) && reply_identity(reply) == backend->server->identified_as)
        backend->is_trusted = backend->is_greeted = connection_is_current(connection);
    else if (reply)
        stream_fail(&connection->stream, EPROTONOSUPPORT);
    else if (backend->failed_at != INT64_MAX)
        backend->failed_at = loop_now(backend->loop);
    backend_release_waiters(backend);
}

bool connection_greet(struct connection *connection, int64_t timeout)
{
    if (!connection->greeting.verb)
        ask(connection, &connection->greeting,
            connection->backend->server->identified_as != 0 ? VERB_STATS : VERB_VERSION, timeout);
    return connection->stream.error == 0;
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
        closing_report(backend, FAULT_TIMEOUT,
                       stream_awaits_handshake(&connection->stream)
                           ? STREAM_HANDSHAKE_TIMEOUT
                           : "no reply within the timeout");
    }
    int64_t next = call_queue_expire(&connection->calls, &backend->loop->heap, now);
    if (call_queue_is_overdue(&connection->calls)) {
        backend->timed_out_at = now;
        backend_release_waiters(backend);
    }
    /* A failed call's owner may have submitted a get, which is not in the queue yet. */
    if (connection->timer_due != 0 && connection->timer_due < next)
        next = connection->timer_due;
    if (next > now)
        set_timer(connection, next > now + TIMER_STEP ? next : now + TIMER_STEP);
    else
        closing_fail_calls(connection);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    struct connection *connection = argument;
    if (connection->orphaned_at != 0) {
        closing_review_orphan(connection);
        return;
    }
    int64_t now = loop_now(connection->stream.loop);
    connection->was_paused = !connection->was_paused && now > connection->timer_due + PAUSE;
    connection->timer_due = 0;
    if (connection->calls.first)
        on_readable(socket, events, connection);
    if (!connection_is_current(connection))
        return;
    outbox_close_line(connection);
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
        closing_hang_up(connection);
}

void connection_mark(struct connection *connection)
{
    outbox_close_line(connection);
    connection->mark = connection_end(connection);
}

void connection_shed(struct connection *connection, const char *reason)
{
    closing_report(connection->backend, FAULT_LOCAL, reason);
    closing_fail_calls(connection);
}

__attribute__((noinline)) bool connection_open(struct backend *backend)
{
    struct connection *connection = calloc(1, sizeof *connection);
    int socket = connection ? socket_connect(&backend->server->address) : -1;
    if (socket < 0) {
        closing_report(backend, closing_fault_of(errno), strerror(errno));
        free(connection);
        return false;
    }
    connection->backend = backend;
    connection->calls.journal = backend->server->journal;
    evtimer_assign(&connection->timer, backend->loop->base, on_timer, connection);
    evtimer_assign(&connection->pace_timer, backend->loop->base, on_pace_timer, connection);
    connection->heartbeat = (struct call){.finish = finish_heartbeat, .key = SLICE("")};
    connection->greeting = (struct call){.finish = finish_greeting, .key = SLICE("")};
    connection->enquiry = (struct call){.finish = finish_enquiry, .key = SLICE("")};
    stream_init(&connection->stream, backend->loop, PHASE_SERVERS, attend);
    stream_open(&connection->stream, socket, backend->tls, on_readable);
    list_append(&backend->connections, &connection->link);
    backend->connection = connection;
    return true;
}

void connection_free(struct connection *connection)
{
    closing_hang_up(connection);
    evtimer_del(&connection->pace_timer);
    task_cancel(&connection->stream.task);
    list_remove(&connection->link);
    free(connection);
}

void connection_wake_after(struct connection *connection, int64_t delay)
{
    if (!loop_try_timer(&connection->timer, delay))
        stream_fail(&connection->stream, ENOMEM);
}

bool connection_is_current(const struct connection *connection)
{
    return connection->backend->connection == connection;
}
