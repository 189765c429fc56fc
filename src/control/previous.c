#include "control/previous.h"

#include <time.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/tls_profile.h"
#include "config/config.h"
#include "route/ring_set.h"
#include "route/snapshot.h"

/* Loading checks this too, but cannot count the servers that are discovered. */
static bool fits(const struct config_pool *pool)
{
    return config_servers_points(pool->servers, pool->server_count, &pool->placement) <=
           PLACEMENT_POINTS_MAX;
}

static void add_change(struct ring_set_changes *changes, const struct config *config,
                       unsigned index)
{
    const struct config_pool *pool = &config->pools[index];
    struct config_pool earlier = config_pool_previous(pool);
    if (earlier.server_count == 0 || !fits(&earlier)) {
        log_line(LOG_WARNING, "pool %s: `previous` does nothing, as discovery has found %s",
                 pool->name, earlier.server_count == 0 ? "no servers" : "too many for its ring");
        return;
    }
    struct ring_set_change change = {
        .pool = index,
        .servers = must_calloc(earlier.server_count, sizeof *earlier.servers),
        .server_count = earlier.server_count,
        .placement = pool->previous.has_placement ? &pool->previous.placement : &pool->placement,
        .tls = pool->previous.has_tls ? &pool->previous.tls : NULL,
    };
    for (size_t i = 0; i < earlier.server_count; i++)
        change.servers[i] = config_server_copy(&earlier.servers[i]);
    changes->pools = must_grow(changes->pools, changes->count, sizeof change);
    changes->pools[changes->count++] = change;
}

struct ring_set *previous_derive(const struct ring_set *ring_set)
{
    const struct config *config = ring_set_config(ring_set);
    struct ring_set_changes changes = {0};
    for (unsigned i = 0; i < config->pool_count; i++) {
        if (config_previous_holds(&config->pools[i].previous, time(NULL)))
            add_change(&changes, config, i);
    }
    return changes.count > 0 ? must(ring_set_derive(ring_set, &changes, NULL)) : NULL;
}

void previous_warn_of_unresolved(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->config->pool_count; i++) {
        const struct config_pool *pool = &snapshot->config->pools[i];
        if (!config_previous_holds(&pool->previous, time(NULL)))
            continue;
        for (size_t j = 0; j < pool->server_count; j++) {
            if (snapshot->map.endpoints[i][j] == SERVER_MAP_NO_ENDPOINT)
                LOG_LIMITED(LOG_WARNING,
                            "pool %s: the previous server %s has no address, so no keys are handed "
                            "over from it; restart once it resolves",
                            pool->name, pool->servers[j].address.text);
        }
    }
}

static bool is_same_server(const struct config_server *a, const struct config_server *b)
{
    return strcmp(a->address.text, b->address.text) == 0 && a->weight == b->weight &&
           strcmp(a->name ? a->name : "", b->name ? b->name : "") == 0;
}

static bool is_same_block(const struct config_previous *a, const struct config_previous *b)
{
    bool is_same = a->is_set == b->is_set && a->until == b->until && a->has_tls == b->has_tls &&
                   tls_profile_agrees(a->tls.profile, b->tls.profile) &&
                   a->server_count == b->server_count && a->has_placement == b->has_placement &&
                   (!a->has_placement || placement_options_equal(&a->placement, &b->placement));
    for (size_t i = 0; is_same && i < a->server_count; i++)
        is_same = is_same_server(&a->servers[i], &b->servers[i]);
    return is_same;
}

bool previous_warn_of_changes(const struct config *before, const struct config *after)
{
    bool has_warned = false;
    for (size_t i = 0; i < after->pool_count; i++) {
        const struct config_pool *pool = &after->pools[i];
        if (!pool->previous.is_set)
            continue;
        int was = config_find_pool(before, pool->name);
        if (was != CONFIG_NO_POOL && is_same_block(&before->pools[was].previous, &pool->previous))
            continue;
        LOG_LIMITED(LOG_WARNING,
                    "pool %s: a change of `previous` takes a restart; a reload hands over from "
                    "the servers that were in use",
                    pool->name);
        has_warned = true;
    }
    return has_warned;
}
