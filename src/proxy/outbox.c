#include "proxy/outbox.h"

#include "protocol/request_write.h"
#include "proxy/backend.h"
#include "proxy/connection.h"
#include "route/server.h"

static void note_written(struct connection *connection, uint64_t from)
{
    counter_add(&connection->backend->tally->bytes_sent, connection_end(connection) - from);
}

void outbox_close_line(struct connection *connection)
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

static bool write_other(struct connection *connection, struct call *call,
                        const struct request *request)
{
    struct stream *stream = &connection->stream;
    if (!fuse_lets_pass(&connection->fuse, call, request))
        outbox_close_line(connection);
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

bool outbox_add(struct connection *connection, struct call *call, const struct request *request)
{
    if (request->verb->syntax != SYNTAX_KEYS)
        return write_other(connection, call, request);
    while (!fuse_join(&connection->fuse, call, request))
        outbox_close_line(connection);
    stream_wake(&connection->stream);
    return true;
}
