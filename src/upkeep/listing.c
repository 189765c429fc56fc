#include "upkeep/listing.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/socket.h"
#include "protocol/metadump.h"
#include "protocol/request.h"
#include "protocol/reserved.h"
#include "route/routing.h"
#include "route/server.h"

#define FINI_PATIENCE SECOND
#define FINI_POLL_MILLISECONDS 1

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

static void ask_for_keys(struct listing *listing, struct slice version)
{
    listing->has_asked = true;
    listing->can_hang_up = metadump_can_hang_up(version);
    stream_write(&listing->stream, SLICE(METADUMP_REQUEST), SLICE(""));
}

/* Returns false if that ended the listing. */
static bool take_line(struct listing *listing, struct slice line)
{
    if (!listing->has_asked && slice_starts_with(line, SLICE("VERSION "))) {
        ask_for_keys(listing, slice_after(line, SLICE("VERSION ").size));
        return true;
    }
    struct metadump_item item;
    switch (metadump_parse(line, &item)) {
    case METADUMP_BEGIN:
        return true;
    case METADUMP_ITEM:
        if (!listing->is_cut_short && request_can_name(metadump_key(&item)) &&
            !key_is_reserved(metadump_key(&item)))
            listing->is_cut_short = !listing->on_key(listing, &item);
        if (!listing->is_cut_short || !listing->can_hang_up)
            return true;
        end(listing, LISTING_CUT_SHORT, SLICE(""));
        break;
    case METADUMP_END:
        end(listing, listing->is_cut_short ? LISTING_CUT_SHORT : LISTING_COMPLETE, SLICE(""));
        break;
    case METADUMP_BUSY:
        end(listing, LISTING_BUSY, line);
        break;
    case METADUMP_CROWDED:
        end(listing, LISTING_FAILED, SLICE("it is at its connection limit"));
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
    loop_set_timer(listing->timer, METADUMP_PATIENCE);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct listing *listing = argument;
    if (listing->is_impossible) {
        end(listing, LISTING_REFUSED, SLICE("that takes memcached 1.6.9 or later, without -X"));
        return;
    }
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

static void ignore_end(struct listing *listing, enum listing_result result)
{
    (void)listing, (void)result;
}

/* A short dump is near its end at all times, so a hang-up is most likely to crash a server that
 * takes no time to wait for. */
static void read_to_end(struct listing *listing)
{
    struct stream *stream = &listing->stream;
    listing->is_cut_short = true;
    listing->on_end = ignore_end;
    int64_t deadline = clock_now() + FINI_PATIENCE;
    while (stream->socket >= 0 && stream->output.size == 0 && clock_now() < deadline) {
        poll(&(struct pollfd){.fd = stream->socket, .events = POLLIN}, 1, FINI_POLL_MILLISECONDS);
        on_readable(stream->socket, EV_READ, stream);
    }
}

void listing_fini(struct listing *listing)
{
    if (listing->has_asked && !listing->can_hang_up)
        read_to_end(listing);
    hang_up(listing);
    event_free(listing->timer);
}

void listing_start(struct listing *listing, const struct endpoint *endpoint)
{
    listing->has_asked = listing->can_hang_up = listing->is_cut_short = false;
    /* A proxy would list its own empty cache. */
    listing->is_impossible = !dialect_has(&endpoint->server->dialect, IS_CACHE | CAN_DUMP);
    if (listing->is_impossible) {
        loop_set_timer(listing->timer, 0);
        return;
    }
    int socket = socket_connect(&endpoint->server->address);
    if (socket < 0) {
        stream_fail(&listing->stream, errno);
        return;
    }
    stream_open(&listing->stream, socket, endpoint->tls, on_readable);
    /* memcached refuses a dump that is pipelined behind another command. */
    stream_write(&listing->stream, SLICE("version\r\n"), SLICE(""));
    loop_set_timer(listing->timer, METADUMP_PATIENCE);
}
