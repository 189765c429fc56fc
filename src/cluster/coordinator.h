/* The member that holds the election key writes the state. It takes each change through two steps:
 * it proposes a new epoch, and commits that once every member has acknowledged it. It expels a
 * member that keeps the others waiting. The control thread only. */
#pragma once

#include "cluster/follower.h"
#include "cluster/presence.h"

struct handover_manager;
struct roster;
struct witnesses;

struct coordinator {
    /* The caller sets these, and zeroes the rest. */
    struct presence *presence;
    struct follower *follower;
    struct witnesses *witnesses;
    struct handover_manager *manager;
    const struct roster *roster;
    int64_t lease; /* the setting */

    bool may_stamp; /* every member knows the state's fence */
    bool is_busy;   /* it is waiting for something that will not take long */

    /* This module's own. */
    struct presence_call call;
    struct presence_call revoking;
    json_t *lagging; /* by id: since when, and at which epoch */
    json_t *absent;  /* by id: since when */
    json_t *owing;   /* by server: since when debts there have held up a commit */
    int64_t restored_at;
    int64_t undecided_since;
    int64_t roll_call;      /* the latest epoch that it has committed, if that moved no key */
    int64_t roll_called_at; /* when it could first act on that */
    int64_t unfit_since;
    int64_t vacant_since;
    int64_t campaign_lease;
    int64_t refused_at; /* the epoch in which a layout could not be taken */
};

/* Each of these needs the member online, with a state. `record` is its own. */

/* Campaigns or resigns. Returns whether it is the coordinator. */
bool coordinator_attend_election(struct coordinator *coordinator, const json_t *record);
/* Takes the next step, if there is one. `settled` is a snapshot of the present epoch that has
 * settled, or NULL. */
void coordinator_step(struct coordinator *coordinator, const json_t *record,
                      const struct snapshot *settled);
void coordinator_fini(struct coordinator *coordinator);
