/* The coordinator's rules for layouts and their handovers. The control thread only. */
#pragma once

#include "cluster/draft.h"
#include "cluster/follower.h"

struct handover_manager;

/* The first state of a cluster, with no epoch. `previous` is the layout of the pools' `previous`
 * blocks, or NULL. NULL if the rings cannot be built. */
json_t *resize_found(struct follower *follower, json_t *layout, json_t *previous);
/* Takes the handovers through their phases, and drops the servers that are done with. The snapshot
 * is of the draft's state, and has settled. */
void resize_advance(struct draft *draft, const struct follower *follower,
                    const struct snapshot *snapshot, struct handover_manager *manager);
/* Why a new layout has to wait, or NULL. */
const char *resize_obstacle(const json_t *state);
/* Changes to `layout`, with a handover from the present one. Otherwise it logs why not. */
bool resize_begin(struct draft *draft, struct follower *follower, const json_t *layout);
