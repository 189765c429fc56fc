#include "upkeep/listing.h"

#include <errno.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/socket.h"
#include "protocol/metadump.h"
#include "protocol/request.h"
#include "route/routing.h"
#include "route/server.h"

/* A crawler is silent while it walks empty buckets. */
#define PATIENCE (15 * SECOND)

static void hang_up(struct listing *listing)
{
    int socket = stream_detach(&listing->stream);
    if (socket >= 0)
        socket_abort(socket);
    evtimer_del(listing->timer);
}

static void end(struct listing *listing, enum listing_result result, struct slice reason)
{
    while (reason.size > 0 && (unsigned char)reason.data[reason.size - 1] <= ' ')
        reason.size--;
    (void)snprintf(listing->reason, sizeof listing->reason, "%.*s", (int)reason.size, reason.data);
    hang_up(listing);
    listing->on_end(listing, result);
}

static void end_for_error(struct listing *listing)
{
    int error = listing->stream.error;
    end(listing, LISTING_FAILED,
        slice_of(error ? stream_problem(&listing->stream) : "it closed the connection"));
}

/* Returns false if that ended the listing. */
static bool take_line(struct listing *listing, struct slice line)
{
    struct metadump_item item;
    switch (metadump_parse(line, &item)) {
    case METADUMP_ITEM:
        if (!request_can_name(metadump_key(&item)) || listing->on_key(listing, metadump_key(&item)))
            return true;
        end(listing, LISTING_CUT_SHORT, SLICE(""));
        break;
    case METADUMP_END:
        end(listing, LISTING_COMPLETE, SLICE(""));
        break;
    case METADUMP_BUSY:
        end(listing, LISTING_BUSY, line);
        break;
    case METADUMP_REFUSED:
        end(listing, LISTING_REFUSED, line);
        break;
    case METADUMP_MALFORMED:
        end(listing, LISTING_FAILED, SLICE("it sent a malformed line"));
        break;
    }
    return false;
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct listing *listing = CONTAINER_OF(argument, struct listing, stream);
    struct slice input;
    enum stream_read result = stream_read(&listing->stream, &input);
    if (result == STREAM_ENDED)
        end_for_error(listing);
    if (result != STREAM_MORE)
        return;
    for (const char *feed; (feed = memchr(input.data, '\n', input.size));) {
        struct slice line = slice_between(input.data, feed + 1);
        input = slice_after(input, line.size);
        if (!take_line(listing, line))
            return;
    }
    if (input.size > METADUMP_LINE_MAX) {
        end(listing, LISTING_FAILED, SLICE("it sent an endless line"));
        return;
    }
    stream_keep(&listing->stream, input, 0);
    loop_set_timer(listing->timer, PATIENCE);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct listing *listing = argument;
    end(listing, LISTING_FAILED,
        slice_of(stream_awaits_handshake(&listing->stream) ? STREAM_HANDSHAKE_TIMEOUT
                                                           : "it has stopped sending"));
}

static void attend(struct task *task)
{
    struct listing *listing = CONTAINER_OF(task, struct listing, stream.task);
    stream_flush(&listing->stream);
    if (listing->stream.error != 0)
        end_for_error(listing);
}

void listing_init(struct listing *listing, struct loop *loop)
{
    stream_init(&listing->stream, loop, PHASE_SERVERS, attend);
    listing->timer = must(evtimer_new(loop->base, on_timer, listing));
}

void listing_fini(struct listing *listing)
{
    hang_up(listing);
    event_free(listing->timer);
}

void listing_start(struct listing *listing, const struct endpoint *endpoint)
{
    int socket = socket_connect(&endpoint->server->address);
    if (socket < 0) {
        stream_fail(&listing->stream, errno);
        return;
    }
    stream_open(&listing->stream, socket, endpoint->tls, on_readable);
    stream_write(&listing->stream, SLICE(METADUMP_REQUEST), SLICE(""));
    loop_set_timer(listing->timer, PATIENCE);
}
