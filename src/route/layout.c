#include "route/layout.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "placement/placement.h"

#define NO_ROUTE (-1)

struct route {
    struct slice prefix;
    int pool;
    int parent; /* the route with the longest prefix of this one's prefix, or NO_ROUTE */
};

struct layout {
    struct config *config;
    struct placement **placements; /* one for each pool */
    struct route *routes;          /* in bytewise order of prefix */
    _Atomic unsigned references;
};

static int compare_bytes(struct slice a, struct slice b)
{
    int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_routes(const void *a, const void *b)
{
    return compare_bytes(((const struct route *)a)->prefix, ((const struct route *)b)->prefix);
}

/* `last` is the last route that does not sort after `key`. Whatever sorts between a prefix and a
 * key that has it also has it, so every match is that route or one of its ancestors. */
static int longest_match(const struct route *routes, int last, struct slice key)
{
    while (last != NO_ROUTE && !slice_starts_with(key, routes[last].prefix))
        last = routes[last].parent;
    return last;
}

static struct route *build_routes(const struct config *config)
{
    struct route *routes = must_calloc(config->route_count, sizeof *routes);
    for (size_t i = 0; i < config->route_count; i++) {
        routes[i].prefix = slice_of(config->routes[i].prefix);
        routes[i].pool = config->routes[i].pool;
    }
    qsort(routes, config->route_count, sizeof *routes, compare_routes);
    for (size_t i = 0; i < config->route_count; i++)
        routes[i].parent = longest_match(routes, (int)i - 1, routes[i].prefix);
    return routes;
}

static struct placement *build_placement(const struct config_pool *pool)
{
    struct placement_server *servers = must_calloc(pool->server_count, sizeof *servers);
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct config_server *server = &pool->servers[i];
        servers[i] = (struct placement_server){&server->address, server->name, server->weight};
    }
    struct placement *placement = placement_new(&pool->placement, servers, pool->server_count);
    free(servers);
    return placement;
}

static void layout_free(struct layout *layout)
{
    for (size_t i = 0; i < layout->config->pool_count; i++)
        placement_free(layout->placements[i]);
    free(layout->placements);
    free(layout->routes);
    config_free(layout->config);
    free(layout);
}

struct layout *layout_new(struct config *config)
{
    struct layout *layout = must_calloc(1, sizeof *layout);
    atomic_init(&layout->references, 1);
    layout->config = config;
    layout->routes = build_routes(config);
    layout->placements = must_calloc(config->pool_count, sizeof(struct placement *));
    for (size_t i = 0; i < config->pool_count; i++) {
        layout->placements[i] = build_placement(&config->pools[i]);
        if (!layout->placements[i]) {
            layout_free(layout);
            return NULL;
        }
    }
    return layout;
}

struct layout *layout_retain(struct layout *layout)
{
    atomic_fetch_add_explicit(&layout->references, 1, memory_order_relaxed);
    return layout;
}

void layout_release(struct layout *layout)
{
    if (layout && atomic_fetch_sub_explicit(&layout->references, 1, memory_order_acq_rel) == 1)
        layout_free(layout);
}

const struct config *layout_config(const struct layout *layout)
{
    return layout->config;
}

const struct placement *layout_placement(const struct layout *layout, unsigned pool)
{
    return layout->placements[pool];
}

int layout_route(const struct layout *layout, struct slice key)
{
    size_t low = 0;
    size_t high = layout->config->route_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_bytes(layout->routes[middle].prefix, key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    int match = longest_match(layout->routes, (int)low - 1, key);
    return match == NO_ROUTE ? layout->config->default_pool : layout->routes[match].pool;
}

struct location layout_locate(const struct layout *layout, int pool, struct slice key)
{
    if (pool == CONFIG_NO_POOL)
        pool = layout_route(layout, key);
    assert(pool != CONFIG_NO_POOL);
    return (struct location){(unsigned)pool, placement_locate(layout->placements[pool], key)};
}
