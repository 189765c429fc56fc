/* Builds a member's snapshots from the cluster's state, and from its own file for all that the
 * state does not say. The control thread only. */
#pragma once

#include "cluster/layout.h"
#include "route/snapshot.h"

/* Starts zeroed. */
struct follower {
    struct ring_set *own;      /* of this member's file */
    struct ring_set *ring_set; /* of the state that was last opened */
    json_t *installed;         /* the state of the latest snapshot, or NULL */
    struct saved_map_reader reader;

    /* This module's own. */
    int64_t digest;  /* of `ring_set`, or 0 if that has to be opened again */
    int64_t version; /* `moved` of the latest snapshot's `agreed` */
    struct earlier_layout {
        int64_t id;
        int64_t began; /* by clock_now */
        struct ring_set *ring_set;
    } * earlier;
    size_t earlier_count;
    const json_t *building;
    json_t *doubts; /* that the journals have been given */
};

void follower_fini(struct follower *follower);
/* Retains it. */
void follower_set_own(struct follower *follower, struct ring_set *own);

/* Sets `ring_set`. Returns false if the state makes no sense. */
bool follower_open(struct follower *follower, const json_t *state);
/* For a state that has just been opened. `plan` lacks only its ring set and its functions.
 * `previous` is the one in the plan, if that was in use in this process. */
struct snapshot *follower_build(struct follower *follower, json_t *state, struct snapshot_plan plan,
                                struct snapshot *previous);
/* Whether the latest snapshot is safe beside those of the other members, whose state is `state`. */
bool follower_is_in_step(const struct follower *follower, const struct snapshot *snapshot,
                         const json_t *state);
/* Gives the journals the keys that other members have in doubt. */
void follower_share_doubts(struct follower *follower, const struct snapshot *snapshot,
                           const json_t *state, const char *own_id);
/* When a handover of the installed state began, by clock_now. */
int64_t follower_began(const struct follower *follower, const json_t *handover);
