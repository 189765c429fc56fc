/* What a change does to a pool's zones, beyond the flows between those that it pairs. Any thread.
 */
#pragma once

#include "config/zone_match.h"
#include "plan/plan.h"

/* Borrows from the plan. */
struct zone_changes {
    /* The first zone of each pool. One of the two may be a pool without zones. */
    const struct config_pool *before;
    const struct config_pool *after;
    struct zone_match match;

    const struct config_pool *added[CONFIG_ZONES_MAX];
    size_t added_count;
    const struct config_pool *removed[CONFIG_ZONES_MAX];
    size_t removed_count;

    /* Servers that leave one zone and join another in the same step. */
    struct zone_crossing {
        const struct config_pool *from;
        const struct config_pool *to;
        const struct config_server *first;
        size_t count;
    } crossings[CONFIG_ZONES_MAX * CONFIG_ZONES_MAX];
    size_t crossing_count;
};

/* False unless `flow` is the last of those in which a pool keeps its own keys, and that pool has or
 * had zones. So it is true at most once for a pool. */
bool zone_changes_find(struct zone_changes *changes, const struct plan *plan,
                       const struct flow *flow);
/* How many zones get none of the keys that `flow` brings from another pool. 0 unless it is the last
 * flow between the two pools. */
unsigned zone_changes_count_passed_over(const struct plan *plan, const struct flow *flow);
