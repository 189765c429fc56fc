#include "plan/forecast.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/name_index.h"
#include "config/schema/addresses.h"

static void find_removed(struct forecast *forecast, const struct config *after,
                         const struct movement *movement)
{
    struct name_index addresses = {0};
    for (size_t i = 0; i < after->pool_count; i++) {
        for (size_t j = 0; j < after->pools[i].server_count; j++)
            name_index_take(&addresses, address_identify(&after->pools[i].servers[j].address),
                            SIZE_MAX);
    }
    forecast->removed = must_calloc(movement->server_count, sizeof(struct config_server *));
    for (size_t i = 0; i < movement->server_count; i++) {
        const struct config_server *server = movement->servers[i].server;
        if (name_index_take(&addresses, address_identify(&server->address), i) == i)
            forecast->removed[forecast->removed_count++] = server;
    }
    name_index_fini(&addresses);
}

static void find_phases(struct forecast *forecast, const struct config_pool *pool)
{
    for (int64_t age = 0, lasts; age != INT64_MAX;) {
        enum handover_phase phase = handover_phase_at(pool, age, &lasts);
        if (phase == HANDOVER_IGNORED)
            return;
        int64_t end = lasts == INT64_MAX ? INT64_MAX : age + lasts;
        forecast->phases[forecast->phase_count++] = (struct forecast_phase){phase, age, end};
        forecast->sweep_moves_keys |= phase == HANDOVER_SWEEPING;
        age = end;
    }
}

bool forecast_init(struct forecast *forecast, const struct plan *plan, const struct flow *flow)
{
    if (flow->movement.move_count == 0)
        return false;
    const struct config *after = ring_set_config(plan->after);
    const struct config_pool *pool = flow->movement.after.pool;
    *forecast = (struct forecast){
        .keeps_keys = pool->handover != CONFIG_OFF,
        .sweep_rate = after->limits.sweep_rate,
        .reads_move_from = handover_paused_for(pool),
        .removed_are_read_for = handover_readable_for(pool),
    };
    find_phases(forecast, pool);
    forecast->sweep_takes_its_time = forecast->sweep_moves_keys && !pool->sets_handover;
    find_removed(forecast, after, &flow->movement);
    return true;
}

void forecast_fini(struct forecast *forecast)
{
    free(forecast->removed);
}
