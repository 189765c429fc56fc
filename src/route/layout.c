#include "route/layout.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/outline.h"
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
    bool is_outline;
    _Atomic unsigned references;
};

/* Any layouts may share one, whichever files they came from. */
struct shared_placement {
    struct placement *placement;
    _Atomic unsigned references;
};

/* What a layout shares with those that are derived from it, until its pool is changed. */
struct pool_part {
    struct shared_placement *shared; /* NULL if there is no placement */
    struct config_server *servers;   /* NULL if they are the origin's */
    size_t server_count;
    _Atomic unsigned references;
};

struct layout {
    struct config config; /* the origin's, with an array of pools of its own if it is derived */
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

static void retain(_Atomic unsigned *references)
{
    atomic_fetch_add_explicit(references, 1, memory_order_relaxed);
}

/* True for the last. */
static bool release(_Atomic unsigned *references)
{
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

static struct shared_placement *find_namesake(const struct layout *donor, const char *name)
{
    int pool = donor ? config_find_pool(&donor->config, name) : CONFIG_NO_POOL;
    return pool == CONFIG_NO_POOL ? NULL : donor->parts[pool]->shared;
}

/* Takes `placement`. NULL gives NULL. */
static struct shared_placement *share(struct placement *placement)
{
    if (!placement)
        return NULL;
    struct shared_placement *shared = must_calloc(1, sizeof *shared);
    shared->placement = placement;
    atomic_init(&shared->references, 1);
    return shared;
}

/* Returns NULL when out of memory. */
static struct shared_placement *obtain_placement(const struct config_pool *pool,
                                                 const struct layout *donor)
{
    struct placement_server *servers = must_calloc(pool->server_count, sizeof *servers);
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct config_server *server = &pool->servers[i];
        servers[i] = (struct placement_server){&server->address, server->name, server->weight};
    }
    struct shared_placement *shared = find_namesake(donor, pool->name);
    if (shared &&
        placement_is_built_from(shared->placement, &pool->placement, servers, pool->server_count))
        retain(&shared->references);
    else
        shared = share(placement_new(&pool->placement, servers, pool->server_count));
    free(servers);
    return shared;
}

static void release_part(struct pool_part *part)
{
    if (!part || !release(&part->references))
        return;
    if (part->shared && release(&part->shared->references)) {
        placement_free(part->shared->placement);
        free(part->shared);
    }
    config_servers_free(part->servers, part->server_count);
    free(part);
}

static void release_origin(struct origin *origin)
{
    if (!release(&origin->references))
        return;
    free(origin->routes);
    if (origin->is_outline)
        config_outline_free(origin->config);
    else
        config_free(origin->config);
    free(origin);
}

/* Its pools have no parts yet. */
static struct layout *start_layout(struct origin *origin, const struct config *config)
{
    struct layout *layout = must_calloc(1, sizeof *layout);
    atomic_init(&layout->references, 1);
    retain(&origin->references);
    layout->origin = origin;
    layout->config = *config;
    layout->parts = must_calloc(config->pool_count, sizeof(struct pool_part *));
    layout->placements = must_calloc(config->pool_count, sizeof(struct placement *));
    return layout;
}

/* The same, for a new origin that takes `config`. */
static struct layout *start_origin(struct config *config)
{
    struct origin *origin = must_calloc(1, sizeof *origin);
    origin->config = config;
    origin->routes = build_routes(config);
    return start_layout(origin, config);
}

/* Takes `shared`, which may be NULL. */
static void add_part(struct layout *layout, size_t index, struct shared_placement *shared)
{
    struct pool_part *part = must_calloc(1, sizeof *part);
    atomic_init(&part->references, 1);
    part->shared = shared;
    layout->parts[index] = part;
    layout->placements[index] = shared ? shared->placement : NULL;
}

/* Returns false when out of memory. */
static bool build_part(struct layout *layout, size_t index, const struct layout *donor)
{
    const struct config_pool *pool = &layout->config.pools[index];
    bool has_servers = pool->server_count > 0 && !config_pool_discovers(pool);
    add_part(layout, index, has_servers ? obtain_placement(pool, donor) : NULL);
    return !has_servers || layout->placements[index];
}

struct layout *layout_new(struct config *config)
{
    return layout_new_sharing(config, NULL);
}

struct layout *layout_new_sharing(struct config *config, const struct layout *donor)
{
    struct layout *layout = start_origin(config);
    for (size_t i = 0; i < config->pool_count; i++) {
        if (!build_part(layout, i, donor)) {
            layout_release(layout);
            return NULL;
        }
    }
    return layout;
}

/* Takes the servers out of `change`. Returns false when out of memory. */
static bool change_pool(struct layout *layout, struct layout_change *change,
                        const struct layout *donor)
{
    struct config_pool *pool = &layout->config.pools[change->pool];
    pool->servers = change->servers;
    pool->server_count = change->server_count;
    pool->placement = *change->placement;
    if (change->tls)
        pool->tls = *change->tls;
    bool is_built = build_part(layout, change->pool, donor);
    layout->parts[change->pool]->servers = pool->servers;
    layout->parts[change->pool]->server_count = pool->server_count;
    *change = (struct layout_change){0};
    return is_built;
}

struct layout *layout_derive(const struct layout *from, struct layout_changes *changes)
{
    return layout_derive_sharing(from, changes, NULL);
}

struct layout *layout_derive_sharing(const struct layout *from, struct layout_changes *changes,
                                     const struct layout *donor)
{
    struct layout *layout = start_layout(from->origin, &from->config);
    layout->config.pools = must_calloc(from->config.pool_count, sizeof *from->config.pools);
    memcpy(layout->config.pools, from->config.pools,
           from->config.pool_count * sizeof *from->config.pools);
    bool is_built = true;
    for (size_t i = 0; is_built && i < changes->count; i++)
        is_built = change_pool(layout, &changes->pools[i], donor);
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

struct layout *layout_narrow(const struct layout *from, const bool *is_kept)
{
    struct layout *layout = start_origin(config_outline_new(&from->config, is_kept));
    layout->origin->is_outline = true;
    for (size_t i = 0; i < from->config.pool_count; i++) {
        struct shared_placement *shared = is_kept[i] ? from->parts[i]->shared : NULL;
        if (shared)
            retain(&shared->references);
        add_part(layout, i, shared);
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
    if (layout->config.pools != layout->origin->config->pools)
        free(layout->config.pools);
    release_origin(layout->origin);
    free(layout->parts);
    free(layout->placements);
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
