/* What handover would do for one flow of a plan, by the settings of the pool that it ends in. Any
 * thread. */
#pragma once

#include "plan/plan.h"
#include "route/handover.h"

/* Times are counted from the reload. It borrows from the plan. */
struct forecast {
    bool keeps_keys; /* otherwise those that move miss */
    unsigned sweep_rate;
    struct forecast_phase {
        enum handover_phase phase;
        int64_t from;
        int64_t to; /* INT64_MAX for the last */
    } phases[HANDOVER_PHASE_COUNT];
    size_t phase_count; /* 0 if the change is not remembered */
    int64_t reads_move_from;
    bool sweep_moves_keys;
    bool sweep_takes_its_time; /* it extends the handover for as long as it makes progress */

    const struct config_server **removed; /* the old pool's servers that no new pool has */
    size_t removed_count;
    int64_t removed_are_read_for; /* at the most, unless the sweep extends that */
};

/* False, with nothing to finish, if the flow leaves nothing to hand over. */
bool forecast_init(struct forecast *forecast, const struct plan *plan, const struct flow *flow);
void forecast_fini(struct forecast *forecast);
