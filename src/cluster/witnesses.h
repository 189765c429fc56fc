/* The few servers by which a member that has lost etcd tells whether the others have gone on
 * without it. Each holds a stamp. Before the coordinator passes a member by, it raises the stamps'
 * fence on half of them, so a member that sees no higher fence on more than half has not been
 * passed by.
 *
 * They have connections of their own, which hold up no snapshot. The control thread only. */
#pragma once

#include "cluster/document.h"

struct router;
struct task;
struct witnesses;

/* Its value is these numbers in decimal, apart by spaces. That is a stored format. */
struct stamp {
    uint64_t fence;
    uint64_t epoch;  /* the latest that is known to be committed */
    uint64_t digest; /* of the layout, if the state is calm; otherwise 0 */
    uint64_t permit; /* if a proxy may start on the strength of it, its validity; otherwise 0 */
};

/* The array that a state with this layout and these servers should have. */
json_t *witnesses_choose(const json_t *state);

/* `news` is run after each reply. */
struct witnesses *witnesses_new(struct router *router, const char *cluster, struct task *news);
void witnesses_free(struct witnesses *witnesses);

/* Takes that state's witnesses. It comes before any question about them. */
void witnesses_follow(struct witnesses *witnesses, const json_t *state);

struct witness_plan {
    int64_t period; /* between two reads of one; 0 for none */
    int64_t since;  /* a read from before this is due again at once */
    int64_t timeout;
    struct stamp own;     /* replaces a stamp that is missing or older, */
    int64_t writes_until; /* up to this time */
    bool keeps_fence;     /* but not one with a lower fence, which some member may still need */
};

/* Starts the reads that are due. The router must have a snapshot. */
void witnesses_attend(struct witnesses *witnesses, const struct witness_plan *plan);

/* The latest time since which more than half have shown that fence or an earlier one. 0 if none. */
int64_t witnesses_vouched_at(const struct witnesses *witnesses, uint64_t fence);
/* Whether more than half have been read since then, or all have been tried. */
bool witnesses_are_read(const struct witnesses *witnesses, int64_t since);
/* The latest of the stamps that they have shown. All 0 if none has one. */
struct stamp witnesses_latest(const struct witnesses *witnesses);
/* Whether more than half have that stamp's fence, digest and a permit. */
bool witnesses_permit(const struct witnesses *witnesses, struct stamp stamp);
/* Whether half of them, and half of the earlier ones, have had that fence for that long. */
bool witnesses_have_held(const struct witnesses *witnesses, uint64_t fence, int64_t time);
