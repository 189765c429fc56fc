#include "background/listing.h"

#include <poll.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/clock.h"
#include "protocol/metadump.h"
#include "protocol/request.h"
#include "protocol/reserved.h"
#include "route/snapshot.h"
#include "server/server.h"

#define FINI_PATIENCE SECOND
#define FINI_POLL_MILLISECONDS 1

/* Returns false, as take_line does to end the listing. */
static bool conclude(struct listing *listing, enum listing_result result, struct slice reason)
{
    listing->result = result;
    (void)snprintf(listing->reason, sizeof listing->reason, "%.*s", (int)reason.size, reason.data);
    return false;
}

static bool take_line(void *context, struct slice line)
{
    struct listing *listing = context;
    if (line.size >= METADUMP_LINE_MAX)
        return conclude(listing, LISTING_FAILED, SLICE("it sent an endless line"));
    if (!listing->has_asked && slice_starts_with(line, SLICE("VERSION "))) {
        listing->has_asked = true;
        listing->can_hang_up = metadump_can_hang_up(slice_after(line, SLICE("VERSION ").size));
        stream_write(&listing->inquiry.stream, SLICE(METADUMP_REQUEST), SLICE(""));
        return true;
    }
    struct metadump_item item;
    switch (metadump_parse(line, &item)) {
    case METADUMP_BEGIN:
        return true;
    case METADUMP_ITEM:
        if (listing->result == LISTING_COMPLETE && request_can_name(metadump_key(&item)) &&
            !key_is_reserved(metadump_key(&item)) && !listing->on_key(listing, &item))
            listing->result = LISTING_CUT_SHORT;
        return listing->result == LISTING_COMPLETE || !listing->can_hang_up;
    case METADUMP_END:
        return false;
    case METADUMP_BUSY:
        return conclude(listing, LISTING_BUSY, line);
    case METADUMP_CROWDED:
        return conclude(listing, LISTING_FAILED, SLICE("it is at its connection limit"));
    case METADUMP_REFUSED:
        return conclude(listing, LISTING_REFUSED, line);
    case METADUMP_MALFORMED:
        break;
    }
    return conclude(listing, LISTING_FAILED, SLICE("it sent a malformed line"));
}

static void on_end(void *context)
{
    struct listing *listing = context;
    if (listing->result != LISTING_REFUSED && listing->inquiry.result != INQUIRY_DONE)
        conclude(listing, LISTING_FAILED, slice_of(listing->inquiry.problem));
    listing->on_end(listing, listing->result);
}

void listing_init(struct listing *listing, struct loop *loop)
{
    /* memcached refuses a dump that is pipelined behind another command, so take_line asks. */
    listing->inquiry = (struct inquiry){.request = "version\r\n",
                                        .patience = METADUMP_PATIENCE,
                                        .resets = true,
                                        .on_line = take_line,
                                        .on_end = on_end,
                                        .context = listing};
    inquiry_init(&listing->inquiry, loop);
}

/* A short dump is near its end at all times, so a hang-up is most likely to crash a server that
 * takes no time to wait for. */
static void read_to_end(struct listing *listing)
{
    struct stream *stream = &listing->inquiry.stream;
    listing->result = LISTING_CUT_SHORT;
    listing->inquiry.on_end = NULL;
    int64_t deadline = clock_now() + FINI_PATIENCE;
    while (stream->socket >= 0 && stream->output.size == 0 && clock_now() < deadline) {
        poll(&(struct pollfd){.fd = stream->socket, .events = POLLIN}, 1, FINI_POLL_MILLISECONDS);
        inquiry_read(&listing->inquiry);
    }
}

void listing_fini(struct listing *listing)
{
    if (listing->has_asked && !listing->can_hang_up)
        read_to_end(listing);
    inquiry_fini(&listing->inquiry);
}

struct key_use listing_key_use(const struct metadump_item *item, const struct server *server)
{
    return (struct key_use){
        .last_access = (uint32_t)(item->last_access - server->clock_offset),
        .size = MIN(item->size, KEY_USE_SIZE_MAX) & KEY_USE_SIZE_MAX,
        .slab_class = item->slab_class & KEY_USE_CLASS_MAX,
        .was_fetched = item->was_fetched,
    };
}

void listing_start(struct listing *listing, const struct endpoint *endpoint)
{
    listing->has_asked = listing->can_hang_up = false;
    conclude(listing, LISTING_COMPLETE, SLICE(""));
    /* A proxy would list its own empty cache. */
    if (dialect_has(&endpoint->server->dialect, IS_CACHE | CAN_DUMP)) {
        inquiry_start(&listing->inquiry, &endpoint->server->address, endpoint->tls,
                      endpoint->login);
        return;
    }
    conclude(listing, LISTING_REFUSED, SLICE("that takes memcached 1.6.9 or later, without -X"));
    loop_set_timer(listing->inquiry.timer, 0); /* so that on_end runs in a later turn */
}
