#include "proxy/backend.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/address.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/socket.h"
#include "net/stream.h"
#include "protocol/reply.h"
#include "protocol/request_write.h"
#include "proxy/call.h"

/* memcached hangs up on a longer gat if it arrives in pieces. */
#define FUSED_LINE_MAX 2000
#define BACKLOG_MAX (256U << 10)
/* Deadlines are looked at no more often than this. */
#define TIMER_STEP (5 * MILLISECOND)
/* A timer that fires this late shows that the proxy itself was held up. */
#define PAUSE (50 * MILLISECOND)

struct backend {
    struct stream stream;
    struct call_queue calls;
    uint64_t earlier_bytes; /* given to earlier connections */
    size_t open_line;       /* the size of a get whose CRLF is held back for more keys, or 0 */
    int32_t open_exptime;
    size_t skip; /* what is left of a value that is being dropped */
    size_t value_max;
    struct list waiters;

    struct event *timer;
    int64_t timer_due; /* or 0 */
    int64_t timeout;   /* of the latest call */
    int64_t refused_at;
    bool was_paused;
    bool is_failing; /* the log has been told */
    bool is_probing; /* after a timeout, until the server answers `probe` */
    struct call probe;
    struct socket_address address;
};

static void report_failure(struct backend *backend, const char *reason)
{
    char name[SOCKET_ADDRESS_TEXT_SIZE];
    if (!backend->is_failing)
        LOG_LIMITED(LOG_WARNING, "server %s failed: %s",
                    socket_address_format(&backend->address, name), reason);
    backend->is_failing = true;
}

static void report_recovery(struct backend *backend)
{
    char name[SOCKET_ADDRESS_TEXT_SIZE];
    LOG_LIMITED(LOG_INFO, "server %s answers again",
                socket_address_format(&backend->address, name));
    backend->is_failing = false;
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
    backend->open_line = 0;
    backend->skip = 0;
    release_waiters(backend);
    call_queue_fail(&backend->calls);
}

void backend_drop(struct backend *backend, const char *reason)
{
    report_failure(backend, reason);
    disconnect(backend);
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
    backend_drop(backend, reason);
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
        uint64_t sent = backend->earlier_bytes + backend->stream.sent;
        if (!call_queue_answer(&backend->calls, &reply, sent, usable)) {
            drop_for_reply(backend, "a reply that fits no request", input);
            return;
        }
        if (!usable)
            LOG_LIMITED(LOG_WARNING,
                        "a stored value of %zu bytes is past limits.value, so it missed",
                        reply.value_size);
        if (backend->is_failing)
            report_recovery(backend);
        backend->skip = reply.bytes.size;
    }
    /* Bytes that nobody asked for must not become the start of the next reply. */
    if (input.size > 0 && !backend->calls.first && !backend->calls.awaits_end)
        drop_for_reply(backend, "bytes that nobody asked for", input);
    else
        stream_keep(&backend->stream, input, wanted);
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct backend *backend = argument;
    struct slice input;
    enum stream_read result = stream_read(&backend->stream, &input);
    if (result == STREAM_MORE)
        take_replies(backend, input);
    else if (result == STREAM_ENDED && !backend->calls.first)
        disconnect(backend);
    else if (result == STREAM_ENDED)
        backend_drop(backend, backend->stream.error ? strerror(backend->stream.error)
                                                    : "it closed the connection");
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

    int64_t next = call_queue_expire(&backend->calls, &loop->heap, now);
    if (call_queue_is_overdue(&backend->calls)) {
        report_failure(backend, "no reply within the timeout");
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

static void close_line(struct backend *backend)
{
    if (backend->open_line > 0)
        stream_write(&backend->stream, SLICE("\r\n"), SLICE(""));
    backend->open_line = 0;
}

static void attend(struct task *task)
{
    struct backend *backend = CONTAINER_OF(task, struct backend, stream.task);
    close_line(backend);
    task_cancel(task);
    stream_flush(&backend->stream);
    if (backend->stream.error != 0)
        backend_drop(backend, strerror(backend->stream.error));
    else if (backend->stream.output.size <= BACKLOG_MAX)
        release_waiters(backend);
}

static bool connect_once(struct backend *backend)
{
    int64_t now = loop_now(backend->stream.loop);
    int socket = backend->refused_at == now ? -1 : socket_connect(&backend->address);
    if (socket < 0) {
        report_failure(backend, strerror(errno));
        backend->refused_at = now;
        return false;
    }
    stream_open(&backend->stream, socket, on_readable);
    return true;
}

/* memcached makes a system call for each get line, so gets that follow one another share one. */
static bool can_fuse(const struct backend *backend, const struct request *request)
{
    return backend->open_line > 0 && backend->calls.last->verb == request->verb &&
           backend->open_exptime == request->exptime &&
           backend->open_line + 1 + request->key.size <= FUSED_LINE_MAX;
}

static bool write_request(struct backend *backend, const struct request *request, bool fuses)
{
    struct stream *stream = &backend->stream;
    char *start = stream_reserve(stream, fuses ? 1 + request->key.size : REQUEST_WRITE_MAX);
    if (!start)
        return false;
    char *end;
    if (fuses) {
        backend->calls.last->ends_line = false;
        end = put_slice(put_slice(start, SLICE(" ")), request->key);
    } else {
        end = request_write_line(start, request);
    }
    if (request->verb->syntax == SYNTAX_KEYS) {
        backend->open_line += (size_t)(end - start);
        backend->open_exptime = request->exptime;
    } else {
        end = put_slice(end, SLICE("\r\n"));
    }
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
    bool fuses = can_fuse(backend, request);
    if (!fuses)
        close_line(backend);
    call->offset = backend_mark(backend);
    if (!write_request(backend, request, fuses))
        return false;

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

uint64_t backend_mark(const struct backend *backend)
{
    return backend->earlier_bytes + backend->stream.sent + backend->stream.output.size;
}

bool backend_owes_before(const struct backend *backend, uint64_t mark)
{
    return call_queue_owes_before(&backend->calls, mark);
}

size_t backend_weight(const struct backend *backend)
{
    return stream_weight(&backend->stream);
}

struct backend *backend_new(struct loop *loop, const struct socket_address *address)
{
    struct backend *backend = must_calloc(1, sizeof *backend);
    stream_init(&backend->stream, loop, PHASE_SERVERS, attend);
    list_init(&backend->waiters);
    backend->timer = must(evtimer_new(loop->base, on_timer, backend));
    backend->probe = (struct call){.finish = finish_probe, .key = SLICE("")};
    backend->address = *address;
    return backend;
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
