#include "route/server_map.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"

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

bool server_map_reaches(const struct server_map *map, int listener_pool, unsigned pool)
{
    const struct config *config = map->config;
    if (listener_pool != CONFIG_NO_POOL)
        return listener_pool == (int)pool;
    for (size_t i = 0; i < config->route_count; i++) {
        if (config->routes[i].pool == (int)pool)
            return true;
    }
    return config->default_pool == (int)pool;
}

static bool is_same_pool(const struct server_map *a, int in_a, const struct server_map *b, int in_b)
{
    if (in_a < 0 || in_b < 0)
        return in_a == in_b;
    return strcmp(a->config->pools[in_a].name, b->config->pools[in_b].name) == 0;
}

bool server_map_routes_alike(const struct server_map *a, const struct server_map *b)
{
    const struct config *first = a->config;
    const struct config *second = b->config;
    if (first->route_count != second->route_count ||
        !is_same_pool(a, first->default_pool, b, second->default_pool))
        return false;
    for (size_t i = 0; i < first->route_count; i++) {
        if (strcmp(first->routes[i].prefix, second->routes[i].prefix) != 0 ||
            !is_same_pool(a, first->routes[i].pool, b, second->routes[i].pool))
            return false;
    }
    for (size_t i = 0; i < a->listener_count && i < b->listener_count; i++) {
        int in_a = a->listener_pools[i];
        int in_b = b->listener_pools[i];
        if (in_a != SERVER_MAP_POOL_GONE && in_b != SERVER_MAP_POOL_GONE &&
            !is_same_pool(a, in_a, b, in_b))
            return false;
    }
    return true;
}
