#include "route/forecast.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/addresses.h"
#include "config/config.h"
#include "config/names.h"

/* Returns the number that the address was first given. */
static size_t add_address(struct names *addresses, const struct config_server *server,
                          size_t number)
{
    char *identity = address_identify(&server->address);
    size_t first = names_add(addresses, identity, number);
    free(identity);
    return first;
}

static void find_removed(struct forecast *forecast, const struct config *after,
                         const struct movement *movement)
{
    struct names addresses = {0};
    for (size_t i = 0; i < after->pool_count; i++) {
        for (size_t j = 0; j < after->pools[i].server_count; j++)
            add_address(&addresses, &after->pools[i].servers[j], SIZE_MAX);
    }
    forecast->removed = must_calloc(movement->server_count, sizeof(struct config_server *));
    for (size_t i = 0; i < movement->server_count; i++) {
        if (add_address(&addresses, movement->servers[i].server, i) == i)
            forecast->removed[forecast->removed_count++] = movement->servers[i].server;
    }
    names_fini(&addresses);
}

static void find_phases(struct forecast *forecast, const struct config_pool *pool)
{
    for (int64_t age = 0, lasts; age != INT64_MAX;) {
        enum era_phase phase = era_phase_at(pool, age, &lasts);
        if (phase == ERA_IGNORED)
            return;
        int64_t end = lasts == INT64_MAX ? INT64_MAX : age + lasts;
        forecast->phases[forecast->phase_count++] = (struct forecast_phase){phase, age, end};
        forecast->sweep_moves_keys |= phase == ERA_SWEEPING;
        age = end;
    }
}

bool forecast_init(struct forecast *forecast, const struct plan *plan, const struct flow *flow)
{
    if (flow->movement.move_count == 0)
        return false;
    const struct config *after = layout_config(plan->after);
    const struct config_pool *pool = flow->movement.after.pool;
    *forecast = (struct forecast){
        .keeps_keys = pool->handover != CONFIG_OFF,
        .sweep_rate = after->limits.sweep_rate,
        .reads_move_from = era_paused_for(pool),
        .removed_are_read_for = era_readable_for(pool),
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
