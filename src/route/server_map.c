#include "route/server_map.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/routing.h"

void server_map_init(struct server_map *map, struct ring_set *ring_set, const int *listener_pools,
                     size_t listener_count)
{
    const struct config *config = ring_set_config(ring_set);
    *map = (struct server_map){
        .ring_set = ring_set_retain(ring_set),
        .config = config,
        .endpoints = must_calloc(config->pool_count, sizeof(int *)),
        .listener_pools = must_calloc(listener_count, sizeof(int)),
        .listener_count = listener_count,
        .lineages = must_calloc(config->pool_count, sizeof(uint64_t)),
    };
    for (size_t i = 0; i < listener_count; i++)
        map->listener_pools[i] = listener_pools[i];
    for (size_t pool = 0; pool < config->pool_count; pool++) {
        map->endpoints[pool] = must_calloc(config->pools[pool].server_count, sizeof(int));
        for (size_t i = 0; i < config->pools[pool].server_count; i++)
            map->endpoints[pool][i] = SERVER_MAP_NO_ENDPOINT;
    }
}

void server_map_init_copy(struct server_map *map, const struct server_map *original)
{
    server_map_init(map, original->ring_set, original->listener_pools, original->listener_count);
    memcpy(map->lineages, original->lineages, map->config->pool_count * sizeof(uint64_t));
    for (size_t pool = 0; pool < map->config->pool_count; pool++)
        memcpy(map->endpoints[pool], original->endpoints[pool],
               map->config->pools[pool].server_count * sizeof(int));
}

void server_map_fini(struct server_map *map)
{
    for (size_t i = 0; i < map->config->pool_count; i++)
        free(map->endpoints[i]);
    free(map->endpoints);
    free(map->listener_pools);
    free(map->lineages);
    ring_set_release(map->ring_set);
}

void server_map_narrow(struct server_map *map)
{
    const struct config *config = map->config;
    bool *is_kept = must_calloc(config->pool_count, sizeof *is_kept);
    bool has_any = false;
    for (size_t pool = 0; pool < config->pool_count; pool++) {
        for (size_t i = 0; i < config->pools[pool].server_count; i++)
            is_kept[pool] |= map->endpoints[pool][i] != SERVER_MAP_NO_ENDPOINT;
        has_any |= is_kept[pool];
    }
    if (has_any) {
        struct ring_set *whole = map->ring_set;
        map->ring_set = ring_set_narrow(whole, is_kept);
        map->config = ring_set_config(map->ring_set);
        ring_set_release(whole);
    }
    free(is_kept);
}

int server_map_earlier_listener_pool(const struct server_map *earlier, const struct server_map *map,
                                     int listener)
{
    int pool = server_map_listener_pool(earlier, listener);
    if (pool != SERVER_MAP_POOL_GONE)
        return pool;
    pool = server_map_listener_pool(map, listener);
    if (pool == SERVER_MAP_POOL_GONE)
        return pool;
    if (pool == CONFIG_NO_POOL)
        return earlier->config->default_pool != CONFIG_NO_POOL ? pool : SERVER_MAP_POOL_GONE;
    pool = config_find_pool(earlier->config, map->config->pools[pool].name);
    return pool != CONFIG_NO_POOL ? pool : SERVER_MAP_POOL_GONE;
}

/* By name, or else by lineage. */
static int match_zone(const struct server_map *map, unsigned pool, const struct server_map *other,
                      int first)
{
    int named = config_find_zone(other->config, first, map->config->pools[pool].zone);
    if (named != CONFIG_NO_POOL)
        return named;
    int own_first = (int)config_first_zone(map->config, pool);
    for (int i = first; i < first + (int)config_zone_span(&other->config->pools[first]); i++) {
        if (other->lineages[i] == map->lineages[pool] &&
            config_find_zone(map->config, own_first, other->config->pools[i].zone) ==
                CONFIG_NO_POOL)
            return i;
    }
    return CONFIG_NO_POOL;
}

int server_map_counterpart(const struct server_map *map, unsigned pool,
                           const struct server_map *other, int first)
{
    if (first == CONFIG_NO_POOL)
        return CONFIG_NO_POOL;
    const struct config_pool *own = &map->config->pools[pool];
    int match = match_zone(map, pool, other, first);
    if (match != CONFIG_NO_POOL || own->zone_index > 0)
        return match;
    /* If two pools have no zone in common, their first zones stand for them. */
    for (unsigned i = 1; i < config_zone_span(own); i++) {
        if (match_zone(map, pool + i, other, first) != CONFIG_NO_POOL)
            return CONFIG_NO_POOL;
    }
    return first;
}

int server_map_namesake(const struct server_map *map, unsigned pool, const struct server_map *other)
{
    return server_map_counterpart(map, pool, other,
                                  config_find_pool(other->config, map->config->pools[pool].name));
}

bool server_map_lists(const struct server_map *map, unsigned pool, int endpoint)
{
    for (size_t i = 0;
         endpoint != SERVER_MAP_NO_ENDPOINT && i < map->config->pools[pool].server_count; i++) {
        if (map->endpoints[pool][i] == endpoint)
            return true;
    }
    return false;
}

/* Of the earlier zones whose names have gone, the first that had one of this zone's servers. */
static void inherit_by_servers(struct server_map *map, unsigned pool,
                               const struct server_map *previous, int first)
{
    for (int i = first; i < first + (int)config_zone_span(&previous->config->pools[first]); i++) {
        if (match_zone(previous, (unsigned)i, map, (int)config_first_zone(map->config, pool)) !=
            CONFIG_NO_POOL)
            continue;
        for (size_t j = 0; j < map->config->pools[pool].server_count; j++) {
            if (server_map_lists(previous, (unsigned)i, map->endpoints[pool][j])) {
                map->lineages[pool] = previous->lineages[i];
                return;
            }
        }
    }
}

void server_map_trace_lineages(struct server_map *map, const struct server_map *previous,
                               uint64_t serial)
{
    const struct config *config = map->config;
    for (unsigned pool = 0; pool < config->pool_count; pool++)
        map->lineages[pool] = serial << 16 | pool;
    for (unsigned pool = 0; previous && pool < config->pool_count; pool++) {
        int first = config_find_pool(previous->config, config->pools[pool].name);
        if (first != CONFIG_NO_POOL && match_zone(map, pool, previous, first) == CONFIG_NO_POOL)
            inherit_by_servers(map, pool, previous, first);
    }
    for (unsigned pool = 0; previous && pool < config->pool_count; pool++) {
        int earlier = server_map_namesake(map, pool, previous);
        if (earlier != CONFIG_NO_POOL)
            map->lineages[pool] = previous->lineages[earlier];
    }
}

bool server_map_reaches(const struct server_map *map, int listener_pool, unsigned pool)
{
    const struct config *config = map->config;
    pool = config_first_zone(config, pool);
    if (listener_pool != CONFIG_NO_POOL)
        return listener_pool == (int)pool;
    for (size_t i = 0; i < config->route_count; i++) {
        if (config->routes[i].pool == (int)pool)
            return true;
    }
    return config->default_pool == (int)pool;
}

bool server_map_routes_alike(const struct server_map *a, const struct server_map *b)
{
    if (!routing_is_alike(a->config, b->config))
        return false;
    for (size_t i = 0; i < a->listener_count && i < b->listener_count; i++) {
        int in_a = a->listener_pools[i];
        int in_b = b->listener_pools[i];
        if (in_a != SERVER_MAP_POOL_GONE && in_b != SERVER_MAP_POOL_GONE &&
            !routing_is_same_pool(a->config, in_a, b->config, in_b))
            return false;
    }
    return true;
}
