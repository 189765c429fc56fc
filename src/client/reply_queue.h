/* The replies owed to one client, in request order. A read that can be repeated may be taken back
 * until its reply has been sent on, and is then due to be sent again. The worker's thread only. */
#pragma once

#include "client/slot.h"

struct block;
struct counters;
struct stream;

struct reply_queue {
    struct stream *stream; /* the client's */
    struct counters *counters;
    int listener; /* the one that it came through */
    struct slot *first;
    struct slot *last;
    struct window window;
    unsigned taken_back; /* slots that have yet to be sent again; no new request may pass them */
    uint64_t *filter;    /* of the speculative slots' keys, once something has asked for it */
    uint64_t whole_end;  /* the offset in the output at which the last whole reply ends */
    int64_t batch;       /* when the request of that reply was started */
};

void reply_queue_init(struct reply_queue *queue, struct stream *stream, struct windows *windows,
                      struct counters *counters);
/* Once the stream has failed, frees the replies that wait. Awaited slots still have to be filled.
 */
void reply_queue_discard(struct reply_queue *queue);

/* Whether one more request may start, if it needs no value. */
static inline bool reply_queue_admits(const struct reply_queue *queue)
{
    return window_admits(&queue->window, RESERVATION_PLACE);
}

/* Whether the output is worth sending: the start of a multi-get's reply is of no use alone. */
bool reply_queue_is_ripe(const struct reply_queue *queue);

/* Whether the next reply is to a request that came together with the last one answered. */
bool reply_queue_is_mid_batch(const struct reply_queue *queue);

/* Holds the next place for a request with one key or none. Servers are to see only the last
 * `stored_size` bytes of that. */
struct slot *reply_queue_reserve(struct reply_queue *queue, const struct request *request,
                                 size_t stored_size, enum reservation reservation);
/* Fills the slot that `request` is of. It is the request's `on_reply`, or what that calls last. */
void reply_queue_fill(struct pool_request *request, const struct reply *reply);
/* Adds a reply that needs no server. */
void reply_queue_say(struct reply_queue *queue, struct slice text);

/* Repeating reads */

/* Whether a read of the stored key is speculative. A later request for it has to be so too, or else
 * wait, since the read might be repeated after it. */
bool reply_queue_speculates_on(struct reply_queue *queue, struct slice key);
/* Takes back every read of the key of each outdated slot. Where some request for that key cannot be
 * repeated, the miss stands instead. */
void reply_queue_take_back_outdated(struct reply_queue *queue);
/* For a slot that is due. It is awaited again. */
void reply_queue_repeat(struct slot *slot, enum reservation reservation);
/* Sends on the replies at the front, after a miss there has been marked as filled. */
void reply_queue_advance(struct reply_queue *queue);
