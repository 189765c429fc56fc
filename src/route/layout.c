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

/* What a layout shares with those that are derived from it. */
struct origin {
    struct config *config;
    struct route *routes; /* in bytewise order of prefix */
    _Atomic unsigned references;
};

/* The same, until its pool is changed. */
struct pool_part {
    struct placement *placement;
    struct config_server *servers; /* NULL if they are the origin's */
    size_t server_count;
    _Atomic unsigned references;
};

struct layout {
    struct config config; /* the origin's, with an array of pools of its own */
    struct origin *origin;
    struct pool_part **parts;      /* one for each pool */
    struct placement **placements; /* the parts', a step nearer to each request */
    _Atomic unsigned references;
};

static int compare_routes(const void *a, const void *b)
{
    return slice_compare(((const struct route *)a)->prefix, ((const struct route *)b)->prefix);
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

static void retain(_Atomic unsigned *references)
{
    atomic_fetch_add_explicit(references, 1, memory_order_relaxed);
}

/* True for the last. */
static bool release(_Atomic unsigned *references)
{
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

static void release_part(struct pool_part *part)
{
    if (!part || !release(&part->references))
        return;
    placement_free(part->placement);
    config_servers_free(part->servers, part->server_count);
    free(part);
}

/* Its pools have no parts yet. */
static struct layout *start_layout(struct origin *origin, const struct config *config)
{
    struct layout *layout = must_calloc(1, sizeof *layout);
    atomic_init(&layout->references, 1);
    retain(&origin->references);
    layout->origin = origin;
    layout->config = *config;
    layout->config.pools = must_calloc(config->pool_count, sizeof *config->pools);
    memcpy(layout->config.pools, config->pools, config->pool_count * sizeof *config->pools);
    layout->parts = must_calloc(config->pool_count, sizeof(struct pool_part *));
    layout->placements = must_calloc(config->pool_count, sizeof(struct placement *));
    return layout;
}

/* Returns false when out of memory. */
static bool build_part(struct layout *layout, size_t index)
{
    const struct config_pool *pool = &layout->config.pools[index];
    struct pool_part *part = must_calloc(1, sizeof *part);
    atomic_init(&part->references, 1);
    layout->parts[index] = part;
    if (pool->server_count == 0 || config_pool_discovers(pool))
        return true;
    layout->placements[index] = part->placement = build_placement(pool);
    return part->placement != NULL;
}

struct layout *layout_new(struct config *config)
{
    struct origin *origin = must_calloc(1, sizeof *origin);
    origin->config = config;
    origin->routes = build_routes(config);
    struct layout *layout = start_layout(origin, config);
    for (size_t i = 0; i < config->pool_count; i++) {
        if (!build_part(layout, i)) {
            layout_release(layout);
            return NULL;
        }
    }
    return layout;
}

/* Takes the servers out of `change`. Returns false when out of memory. */
static bool change_pool(struct layout *layout, struct layout_change *change)
{
    struct config_pool *pool = &layout->config.pools[change->pool];
    pool->servers = change->servers;
    pool->server_count = change->server_count;
    pool->placement = *change->placement;
    if (change->tls)
        pool->tls = *change->tls;
    bool is_built = build_part(layout, change->pool);
    layout->parts[change->pool]->servers = pool->servers;
    layout->parts[change->pool]->server_count = pool->server_count;
    *change = (struct layout_change){0};
    return is_built;
}

struct layout *layout_derive(const struct layout *from, struct layout_changes *changes)
{
    struct layout *layout = start_layout(from->origin, &from->config);
    bool is_built = true;
    for (size_t i = 0; is_built && i < changes->count; i++)
        is_built = change_pool(layout, &changes->pools[i]);
    layout_changes_fini(changes);
    if (!is_built) {
        layout_release(layout);
        return NULL;
    }
    for (size_t i = 0; i < from->config.pool_count; i++) {
        if (layout->parts[i])
            continue;
        retain(&from->parts[i]->references);
        layout->parts[i] = from->parts[i];
        layout->placements[i] = from->placements[i];
    }
    return layout;
}

void layout_changes_fini(struct layout_changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        config_servers_free(changes->pools[i].servers, changes->pools[i].server_count);
    free(changes->pools);
    *changes = (struct layout_changes){0};
}

struct layout *layout_retain(struct layout *layout)
{
    retain(&layout->references);
    return layout;
}

void layout_release(struct layout *layout)
{
    if (!layout || !release(&layout->references))
        return;
    for (size_t i = 0; i < layout->config.pool_count; i++)
        release_part(layout->parts[i]);
    if (release(&layout->origin->references)) {
        free(layout->origin->routes);
        config_free(layout->origin->config);
        free(layout->origin);
    }
    free(layout->parts);
    free(layout->placements);
    free(layout->config.pools);
    free(layout);
}

const struct config *layout_config(const struct layout *layout)
{
    return &layout->config;
}

const struct config *layout_written(const struct layout *layout)
{
    return layout->origin->config;
}

const struct placement *layout_placement(const struct layout *layout, unsigned pool)
{
    return layout->placements[pool];
}

int layout_route(const struct layout *layout, struct slice key)
{
    const struct route *routes = layout->origin->routes;
    size_t low = 0;
    size_t high = layout->config.route_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (slice_compare(routes[middle].prefix, key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    int match = longest_match(routes, (int)low - 1, key);
    return match == NO_ROUTE ? layout->config.default_pool : routes[match].pool;
}

void layout_prefetch(const struct layout *layout, int pool, struct slice key)
{
    const struct placement *placement =
        layout->placements[pool == CONFIG_NO_POOL ? layout_route(layout, key) : pool];
    if (placement)
        placement_prefetch(placement, key);
}

struct location layout_locate(const struct layout *layout, int pool, struct slice key)
{
    if (pool == CONFIG_NO_POOL)
        pool = layout_route(layout, key);
    assert(pool != CONFIG_NO_POOL);
    const struct placement *placement = layout->placements[pool];
    return (struct location){(unsigned)pool,
                             placement ? placement_locate(placement, key) : LAYOUT_NO_SERVER};
}
