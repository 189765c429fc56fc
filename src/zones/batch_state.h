/* What a batch knows, for zone_batch.c and batch_calls.c. The router's thread only. */
#pragma once

#include "zones/zone_check.h"
#include "zones/zone_write.h"

/* One zone's part in a batch. */
struct zone_part {
    struct zone_call call;
    struct zone_batch *batch;
    struct zone_place place;
    enum standing standing;
    bool is_lost;    /* it is out, or a call to it has failed */
    bool was_out;    /* when the batch began */
    bool is_cut_off; /* see struct zone_rank for these two */
    bool is_behind;
    bool has_refused; /* the item, for its size or for lack of room */
    bool is_current;  /* it has the leader's result */
    bool has_item;    /* these two are as last seen */
    uint64_t cas;
    char refusal[48]; /* the start of that reply */
};

struct zone_batch {
    /* Its user sets these. */
    struct zone_key key;
    struct list writes;
    /* Each write has been finished. This may run inside zone_batch_start. */
    void (*on_end)(struct zone_batch *batch);
    zone_check_failed *on_check_failed;

    enum write_kind kind;
    int state;
    void (*resume)(struct zone_batch *batch);
    const struct batch_step *step;
    struct task waiter;  /* for the cluster */
    unsigned pending;    /* calls */
    struct list *unsent; /* the next write to send to the leader */
    uint64_t snapshot_number;
    struct zone_part *leader;
    struct zone_part *source; /* from which the leader gets an item that it lacks */
    uint64_t restored_from;   /* the CAS number that it had there */
    struct kept_reply item;   /* as last fetched */
    int64_t flush_due;        /* of the server that it was fetched from */
    unsigned attempts;
    unsigned restarts; /* since the item was no longer where it had been seen */
    bool has_looked;
    bool has_run;       /* a write has been sent to this leader */
    bool has_changed;   /* the item, or may have */
    bool was_elsewhere; /* a follower had the item when it was cleared */
    bool has_restored;  /* it has restored the leader's item */
    bool has_copied;    /* the item to a follower */
    bool has_cleared;
    bool needs_check;
    bool needs_recopy;
    bool has_failed;
    unsigned part_count;
    struct zone_part parts[CONFIG_ZONES_MAX];
};

#define EACH_PART(batch, part)                                                                     \
    for (struct zone_part * (part) = (batch)->parts;                                               \
         (part) < (batch)->parts + (batch)->part_count; (part)++)

static inline struct heap *heap_of(const struct zone_batch *batch)
{
    return &batch->key.router->loop->heap;
}

static inline bool has_commands(const struct zone_batch *batch)
{
    return batch->kind < WRITE_NONE;
}

static inline struct zone_write *write_at(struct list *link)
{
    return CONTAINER_OF(link, struct zone_write, link);
}

static inline bool is_follower(const struct zone_part *part)
{
    return part != part->batch->leader && !part->is_lost;
}

static inline bool has_followers(struct zone_batch *batch)
{
    bool has_one = false;
    EACH_PART (batch, part)
        has_one |= is_follower(part);
    return has_one;
}

static inline bool is_source(const struct zone_part *part)
{
    const struct zone_part *leader = part->batch->leader;
    return is_follower(part) && !part->is_behind &&
           zone_is_source(part->standing,
                          zone_standing_of_miss(leader->standing, leader->is_cut_off));
}

/* Whether the leader was seen to have the item, and no write of the batch can take it away. */
static inline bool batch_trusts_look(const struct zone_batch *batch)
{
    return batch->leader->has_item && batch->leader->cas != 0 && !batch->has_cleared;
}

/* The last that the leader did not reject as malformed, or NULL. */
static inline const struct zone_write *batch_last_write(struct zone_batch *batch)
{
    for (struct list *link = batch->writes.previous; link != &batch->writes;
         link = link->previous) {
        const struct reply *outcome = kept_reply_get(&write_at(link)->outcome);
        if (outcome && (!reply_is_error(outcome) || outcome->kind == REPLY_SERVER_ERROR))
            return write_at(link);
    }
    return NULL;
}

static inline bool is_hit(const struct zone_call *call, const struct reply *reply)
{
    return reply && (call->request.call.verb->hits & REPLY_BIT(reply->kind));
}
