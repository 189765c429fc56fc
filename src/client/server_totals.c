#include "client/server_totals.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "route/snapshot.h"
#include "server/server.h"

struct reached {
    uint64_t cache;
    bool is_out;
    const struct usage *usage; /* NULL for an endpoint that the listener does not reach */
};

/* Of the addresses of one memcached, one that is in service comes first. */
static int compare_reached(const void *left, const void *right)
{
    const struct reached *a = left;
    const struct reached *b = right;
    if (a->cache != b->cache)
        return a->cache < b->cache ? -1 : 1;
    return a->is_out - b->is_out;
}

static void reach_pool(struct reached *reached, const struct snapshot *snapshot, int pool)
{
    size_t count = pool == CONFIG_NO_POOL ? 0 : snapshot->config->pools[pool].server_count;
    for (size_t i = 0; i < count; i++) {
        int number = snapshot->map.endpoints[pool][i];
        if (number == SERVER_MAP_NO_ENDPOINT)
            continue;
        const struct endpoint *endpoint = &snapshot->endpoints[number];
        reached[number] = (struct reached){endpoint->cache, endpoint->is_out || endpoint->is_down,
                                           &endpoint->server->usage};
    }
}

void server_totals_add(struct usage *total, const struct snapshot *snapshot, int listener)
{
    struct reached *reached = must_calloc(snapshot->endpoint_count, sizeof *reached);
    int own = server_map_listener_pool(&snapshot->map, listener);
    for (unsigned pool = 0; pool < snapshot->config->pool_count; pool++) {
        if (server_map_reaches(&snapshot->map, own, pool)) {
            reach_pool(reached, snapshot, (int)pool);
            reach_pool(reached, snapshot, config_stand_in_pool(snapshot->config, pool));
        }
    }
    qsort(reached, snapshot->endpoint_count, sizeof *reached, compare_reached);
    const struct reached *last = NULL;
    for (const struct reached *each = reached; each < reached + snapshot->endpoint_count; each++) {
        if (!each->usage || (last && last->cache == each->cache))
            continue;
        last = each;
        for (unsigned i = each->is_out ? USAGE_FIRST_TOTAL : 0; i < USAGE_COUNT; i++)
            counter_add(&total->figures[i], counter_read(&each->usage->figures[i]));
    }
    free(reached);
}
