/* Runs some writes of one key, all of one kind, on its leader, and gives the other zones the
 * result. Its user holds the key's lock meanwhile. The router's thread only. */
#pragma once

#include "zones/zone_check.h"
#include "zones/zone_write.h"

/* One zone's part in a batch. */
struct zone_part {
    struct zone_call call;
    struct zone_batch *batch;
    uint64_t lineage;
    enum standing standing;
    bool is_lost;     /* it is out, or a call to it has failed */
    bool was_out;     /* when the batch began */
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
    void *context; /* for that, since it may run after the end */

    enum write_kind kind;
    int state;
    const struct zone_step *step;
    unsigned pending;
    struct list *unsent; /* the next write to send to the leader */
    uint64_t snapshot_number;
    struct zone_part *leader;
    struct zone_part *source; /* from which the leader gets an item that it lacks */
    uint64_t restored_from;   /* the CAS number that it had there */
    struct kept_reply item;
    unsigned attempts;
    bool has_looked;
    bool has_run;       /* a write has been sent to this leader */
    bool has_changed;   /* the item, or may have */
    bool was_elsewhere; /* a follower had the item when it was cleared */
    bool has_restored;  /* it has restored the leader's item */
    bool has_cleared;
    bool needs_check;
    bool needs_recopy;
    bool has_failed;
    unsigned part_count;
    struct zone_part parts[CONFIG_ZONES_MAX];
};

void zone_batch_start(struct zone_batch *batch);
/* Fails a batch that is still waiting when the router has ended. */
void zone_batch_abandon(struct zone_batch *batch);
