/* The requests that one server has been sent and has not answered, and the matching of its replies
 * to them. One thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"
#include "protocol/effect.h"

struct heap;
struct reply;
struct server;
struct verb;

/* Its sender embeds it, and keeps it and its key alive until `finish` has run. */
struct call {
    /* `reply` is NULL if the server failed or ran out of time. A get that missed has REPLY_END. */
    void (*finish)(struct call *call, const struct reply *reply);
    struct slice key;
    const void *caller; /* whose calls have to be seen to run in order */
    enum effect effect;
    unsigned pool; /* the key's */

    /* The backend sets the rest. */
    struct call *next;
    const struct verb *verb;
    union {
        uint64_t offset;          /* of its request among all that the backend has been given */
        struct call *last_sharer; /* or itself, while it waits in a get_batch */
    };
    int64_t deadline;
    unsigned tag;      /* the opaque that its reply must carry, or 0 */
    uint32_t key_hash; /* for a get_batch */
    bool base64;
    bool is_speculative; /* see struct request */
    bool is_shared;      /* the request of the call before it is its own too */
    bool ends_line;      /* a get may share its line with the calls after it */
};

/* Callers are aligned, so an address's last bits tell none apart. */
static inline uint64_t call_hash_caller(const struct call *call)
{
    return (uintptr_t)call->caller >> 4;
}

/* What can become of a call that gets no reply in time. */
enum call_end {
    CALL_UNSENT,
    CALL_FAILED,  /* it was sent, and may have run, but no longer can */
    CALL_MAY_RUN, /* it has timed out, and CALL_IS_OVER follows once it no longer can */
    CALL_IS_OVER,
};

typedef void call_report(struct server *server, const struct call *call, enum call_end end);

/* Starts zeroed, but for the first two fields. */
struct call_queue {
    struct server *server;
    call_report *report;
    size_t late_writes; /* those that have timed out and may still run */
    struct call *first;
    struct call *last;
    size_t count;
    bool awaits_end; /* every key of a get has been answered, but its END is still to come */
};

void call_queue_add(struct call_queue *queue, struct call *call);

/* Finishes the calls that `reply` answers. `sent` is the offset up to which requests have left.
 * A reply that is not `usable` counts as a failure of its call. Returns false, and finishes none,
 * if the reply cannot be the next one. */
bool call_queue_answer(struct call_queue *queue, struct reply *reply, uint64_t sent, bool usable);

/* Whether the reply that it has just been given is for the next call too. */
static inline bool call_queue_shares_reply(const struct call_queue *queue)
{
    return queue->first && queue->first->is_shared;
}

/* Empties the queue, then fails every call that was in it. */
void call_queue_fail(struct call_queue *queue, uint64_t sent);
/* For a queue of timed-out calls, whose requests end at `end`: drops those that were not sent
 * whole. */
void call_queue_cut(struct call_queue *queue, uint64_t sent, uint64_t end);

/* Fails the calls whose deadline has come. Each leaves a copy in its place, to take the reply if it
 * does arrive. Returns the next deadline, or 0 if every call has timed out. */
int64_t call_queue_expire(struct call_queue *queue, struct heap *heap, int64_t now);

/* Whether the oldest call has timed out. */
bool call_queue_is_overdue(const struct call_queue *queue);
/* Whether somebody still waits for a call that starts before `offset`. */
bool call_queue_owes_before(const struct call_queue *queue, uint64_t offset);
