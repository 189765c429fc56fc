#include "proxy/closing.h"

#include <errno.h>

#include "base/clock.h"
#include "net/socket.h"
#include "proxy/backend.h"
#include "proxy/connection.h"
#include "proxy/outbox.h"
#include "route/journal.h"
#include "route/server.h"

/* A server that has answered probes for this long has run whatever reached it. Closing the orphan
 * then discards the rest. */
#define ORPHAN_PATIENCE (30 * SECOND)

void closing_report(struct backend *backend, enum fault fault, const char *reason)
{
    counter_add(&backend->tally->faults[fault], 1);
    backend->on_fault(backend, fault, reason);
}

enum fault closing_fault_of(int error)
{
    if (error == ENOMEM || error == EMFILE || error == ENFILE || error == ENOBUFS ||
        error == EADDRNOTAVAIL)
        return FAULT_LOCAL;
    return error == ECONNRESET || error == EPIPE ? FAULT_BROKEN : FAULT_REFUSED;
}

static void step_aside(struct connection *connection)
{
    if (!connection_is_current(connection))
        return;
    outbox_close_line(connection);
    connection->backend->connection = NULL;
    connection->backend->is_trusted = connection->backend->is_greeted = false;
    connection->backend->lost_at = loop_now(connection->stream.loop);
    backend_release_waiters(connection->backend);
}

void closing_hang_up(struct connection *connection)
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

void closing_give_up(struct connection *connection)
{
    struct stream *stream = &connection->stream;
    step_aside(connection);
    call_queue_cut(&connection->calls, stream->sent, connection_end(connection));
    buffer_drop(&stream->output, &stream->loop->heap, stream->output.size);
    connection->orphaned_at = loop_now(stream->loop);
    if (connection->calls.doubts > 0)
        connection_wake_after(connection, SECOND);
    else
        closing_hang_up(connection);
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
        closing_hang_up(connection);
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
    connection_wake_after(connection, SECOND);
    stop_listening(connection);
}

void closing_fail_calls(struct connection *connection)
{
    step_aside(connection);
    if (call_queue_expire(&connection->calls, &connection->stream.loop->heap, INT64_MAX) == 0)
        closing_give_up(connection);
    else if (call_queue_writes_before(&connection->calls, connection->stream.sent))
        doubt_all(connection);
    else
        closing_hang_up(connection);
}

void closing_drop(struct connection *connection, enum fault fault, const char *reason)
{
    int error = connection->stream.error;
    if (connection_is_current(connection))
        closing_report(connection->backend, fault, reason);
    if (fault == FAULT_BAD_REPLY ||
        ((error == EPROTO || error == ENOMEM) && connection->stream.sent > 0)) {
        closing_fail_calls(connection);
        stop_listening(connection);
    } else {
        closing_hang_up(connection);
    }
}

void closing_drop_for_error(struct connection *connection)
{
    int error = connection->stream.error;
    if (error == 0)
        closing_drop(connection, FAULT_BROKEN, "it closed the connection");
    else
        closing_drop(connection, closing_fault_of(error), stream_problem(&connection->stream));
}

void closing_review_orphan(struct connection *connection)
{
    int64_t long_ago = loop_now(connection->stream.loop) - ORPHAN_PATIENCE;
    int64_t answering_since = connection->backend->server->answering_since;
    if (answering_since != 0 && answering_since < long_ago && connection->orphaned_at < long_ago)
        closing_hang_up(connection);
    else
        connection_wake_after(connection, SECOND);
}
