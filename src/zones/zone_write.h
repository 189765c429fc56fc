/* One request that waits for its turn at a key of a pool with zones, and what kind of work it is.
 * The router's thread only. */
#pragma once

#include "protocol/reply.h"
#include "zones/zone_key.h"

struct zone_caller;

/* Neighbours of one kind run together, as a batch. */
enum write_kind {
    WRITE_SET,
    WRITE_DELETE,
    WRITE_TOUCH,
    WRITE_UPDATE, /* it depends on the item, so it must never run twice */
    WRITE_NONE,   /* a read that waits behind a write */

    /* These have no command. They make the zones agree. */
    WRITE_FILL,   /* each zone that lacks the item, or is not complete, gets it */
    WRITE_RECOPY, /* every zone gets what the leader has, which may be nothing */
};

/* A reply that is kept after its connection has moved on. */
struct kept_reply {
    struct reply reply;
    char *room; /* NULL if there is no reply */
    size_t size;
    char own_room[32];
};

/* Replaces what was kept. With NULL, or with no memory for its value, nothing is kept. */
void kept_reply_set(struct kept_reply *kept, struct heap *heap, const struct reply *reply);

static inline const struct reply *kept_reply_get(const struct kept_reply *kept)
{
    return kept->room ? &kept->reply : NULL;
}

struct zone_write {
    struct list link;
    enum write_kind kind;
    struct pool_request *parent; /* a client's request, or NULL */
    struct zone_caller *caller;
    struct call *report; /* of a kind with no command, if somebody waits for it */
    uint64_t leader; /* the lineage of the zone that WRITE_RECOPY copies from, if it is not out */
    size_t size;

    /* For zone_batch.c. */
    struct zone_batch *batch;
    struct zone_call call;
    struct kept_reply outcome;

    struct request request;
    char bytes[]; /* the request's */
};

/* `request` is NULL for a kind with no command. Returns NULL if there is no memory for its value.
 */
struct zone_write *zone_write_new(struct heap *heap, enum write_kind kind,
                                  const struct request *request);
enum write_kind zone_write_kind_of(const struct request *request);

/* Whether it can take away the item that has this CAS number. */
bool zone_write_may_remove(const struct zone_write *write, uint64_t cas);
/* Returns false unless it gives an item that is there a new lifetime, with no new CAS number. */
bool zone_write_touches(const struct zone_write *write, int32_t *lifetime);
/* The item has got a new CAS number by being copied. */
void zone_write_renumber(struct zone_write *write, uint64_t from, uint64_t to);
/* A set, in words that draw the item's CAS number. */
void zone_write_as_copy(const struct zone_write *write, struct request *copy);
/* What its leader is sent, which may be written in `room`. */
const struct request *zone_write_for_leader(const struct zone_write *write, struct request *room);

/* An add was sent as a cas that cannot succeed. Its outcome becomes that of a refused add. */
void zone_write_reword_add(struct zone_write *write);
/* Its server cannot take it. */
void zone_write_refuse(struct zone_write *write, struct heap *heap);
/* Gives its client the outcome, or its `report` the result, and frees it. `was_elsewhere` says that
 * a delete found the item in another zone. */
void zone_write_finish(struct zone_write *write, struct zone_key *key, const struct reply *result,
                       bool was_elsewhere);
