#include "route/ring_set.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/inlining.h"
#include "config/config.h"
#include "config/outline.h"
#include "placement/placement.h"

#define NO_ROUTE (-1)

struct route {
    struct slice prefix;
    int pool;
    int parent; /* the route with the longest prefix of this one's prefix, or NO_ROUTE */
    const struct config_route *written;
};

/* What a ring set shares with those that are derived from it. */
struct origin {
    struct config *config;
    struct route *routes; /* in bytewise order of prefix */
    bool is_outline;
    struct origin *lender; /* or NULL */
    _Atomic unsigned references;
};

/* Any ring sets may share one, whichever files they came from. */
struct shared_placement {
    struct placement *placement;
    _Atomic unsigned references;
};

/* What a ring set shares with those that are derived from it, until its pool is changed. */
struct pool_part {
    struct shared_placement *shared; /* NULL if there is no placement */
    struct config_server *servers;   /* NULL if they are the origin's */
    size_t server_count;
    _Atomic unsigned references;
};

struct ring_set {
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
        routes[i].written = &config->routes[i];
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

static struct shared_placement *find_namesake(const struct ring_set *donor,
                                              const struct config_pool *like)
{
    int pool = donor ? config_find_namesake(&donor->config, like) : CONFIG_NO_POOL;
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
                                                 const struct ring_set *donor)
{
    struct placement_server *servers = must_calloc(pool->server_count, sizeof *servers);
    for (size_t i = 0; i < pool->server_count; i++) {
        const struct config_server *server = &pool->servers[i];
        servers[i] = (struct placement_server){&server->address, server->name, server->weight};
    }
    struct shared_placement *shared = find_namesake(donor, pool);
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
    for (struct origin *lender; origin && release(&origin->references); origin = lender) {
        lender = origin->lender;
        free(origin->routes);
        if (origin->is_outline)
            config_outline_free(origin->config);
        else
            config_free(origin->config);
        free(origin);
    }
}

/* Its pools have no parts yet. */
static struct ring_set *start_ring_set(struct origin *origin, const struct config *config)
{
    struct ring_set *ring_set = must_calloc(1, sizeof *ring_set);
    atomic_init(&ring_set->references, 1);
    retain(&origin->references);
    ring_set->origin = origin;
    ring_set->config = *config;
    ring_set->parts = must_calloc(config->pool_count, sizeof(struct pool_part *));
    ring_set->placements = must_calloc(config->pool_count, sizeof(struct placement *));
    return ring_set;
}

/* The same, for a new origin that takes `config`. */
static struct ring_set *start_origin(struct config *config)
{
    struct origin *origin = must_calloc(1, sizeof *origin);
    origin->config = config;
    origin->routes = build_routes(config);
    return start_ring_set(origin, config);
}

/* Takes `shared`, which may be NULL. */
static void add_part(struct ring_set *ring_set, size_t index, struct shared_placement *shared)
{
    struct pool_part *part = must_calloc(1, sizeof *part);
    atomic_init(&part->references, 1);
    part->shared = shared;
    ring_set->parts[index] = part;
    ring_set->placements[index] = shared ? shared->placement : NULL;
}

/* Returns false when out of memory. */
static bool build_part(struct ring_set *ring_set, size_t index, const struct ring_set *donor)
{
    const struct config_pool *pool = &ring_set->config.pools[index];
    bool has_servers = pool->server_count > 0 && !config_pool_discovers(pool);
    add_part(ring_set, index, has_servers ? obtain_placement(pool, donor) : NULL);
    return !has_servers || ring_set->placements[index];
}

static struct ring_set *build(struct config *config, bool is_outline, const struct ring_set *donor)
{
    struct ring_set *ring_set = start_origin(config);
    ring_set->origin->is_outline = is_outline;
    for (size_t i = 0; i < config->pool_count; i++) {
        if (!build_part(ring_set, i, donor)) {
            ring_set_release(ring_set);
            return NULL;
        }
    }
    return ring_set;
}

struct ring_set *ring_set_new(struct config *config, const struct ring_set *donor)
{
    return build(config, false, donor);
}

struct ring_set *ring_set_new_outline(struct config *outline, const struct ring_set *donor,
                                      const struct ring_set *lender)
{
    struct ring_set *ring_set = build(outline, true, donor);
    if (ring_set && lender) {
        ring_set->origin->lender = lender->origin;
        retain(&lender->origin->references);
    }
    return ring_set;
}

/* Takes the servers out of `change`. Returns false when out of memory. */
static bool change_pool(struct ring_set *ring_set, struct ring_set_change *change,
                        const struct ring_set *donor)
{
    struct config_pool *pool = &ring_set->config.pools[change->pool];
    pool->servers = change->servers;
    pool->server_count = change->server_count;
    pool->placement = *change->placement;
    if (change->tls)
        pool->tls = *change->tls;
    bool is_built = build_part(ring_set, change->pool, donor);
    ring_set->parts[change->pool]->servers = pool->servers;
    ring_set->parts[change->pool]->server_count = pool->server_count;
    *change = (struct ring_set_change){0};
    return is_built;
}

struct ring_set *ring_set_derive(const struct ring_set *from, struct ring_set_changes *changes,
                                 const struct ring_set *donor)
{
    struct ring_set *ring_set = start_ring_set(from->origin, &from->config);
    ring_set->config.pools = must_calloc(from->config.pool_count, sizeof *from->config.pools);
    memcpy(ring_set->config.pools, from->config.pools,
           from->config.pool_count * sizeof *from->config.pools);
    bool is_built = true;
    for (size_t i = 0; is_built && i < changes->count; i++)
        is_built = change_pool(ring_set, &changes->pools[i], donor);
    ring_set_changes_fini(changes);
    if (!is_built) {
        ring_set_release(ring_set);
        return NULL;
    }
    for (size_t i = 0; i < from->config.pool_count; i++) {
        if (ring_set->parts[i])
            continue;
        retain(&from->parts[i]->references);
        ring_set->parts[i] = from->parts[i];
        ring_set->placements[i] = from->placements[i];
    }
    return ring_set;
}

struct ring_set *ring_set_narrow(const struct ring_set *from, const bool *is_kept)
{
    struct ring_set *ring_set = start_origin(config_outline_new(&from->config, is_kept));
    ring_set->origin->is_outline = true;
    for (size_t i = 0; i < from->config.pool_count; i++) {
        struct shared_placement *shared = is_kept[i] ? from->parts[i]->shared : NULL;
        if (shared)
            retain(&shared->references);
        add_part(ring_set, i, shared);
    }
    return ring_set;
}

void ring_set_changes_fini(struct ring_set_changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        config_servers_free(changes->pools[i].servers, changes->pools[i].server_count);
    free(changes->pools);
    *changes = (struct ring_set_changes){0};
}

struct ring_set *ring_set_retain(struct ring_set *ring_set)
{
    retain(&ring_set->references);
    return ring_set;
}

void ring_set_release(struct ring_set *ring_set)
{
    if (!ring_set || !release(&ring_set->references))
        return;
    for (size_t i = 0; i < ring_set->config.pool_count; i++)
        release_part(ring_set->parts[i]);
    if (ring_set->config.pools != ring_set->origin->config->pools)
        free(ring_set->config.pools);
    release_origin(ring_set->origin);
    free(ring_set->parts);
    free(ring_set->placements);
    free(ring_set);
}

const struct config *ring_set_config(const struct ring_set *ring_set)
{
    return &ring_set->config;
}

const struct config *ring_set_written(const struct ring_set *ring_set)
{
    return ring_set->origin->config;
}

const struct placement *ring_set_placement(const struct ring_set *ring_set, unsigned pool)
{
    return ring_set->placements[pool];
}

/* NULL if no route matches. */
static inline const struct route *find_route(const struct ring_set *ring_set, struct slice key)
{
    const struct route *routes = ring_set->origin->routes;
    size_t low = 0;
    size_t high = ring_set->config.route_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (slice_compare(routes[middle].prefix, key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    int match = longest_match(routes, (int)low - 1, key);
    return match == NO_ROUTE ? NULL : &routes[match];
}

int ring_set_route(const struct ring_set *ring_set, struct slice key)
{
    const struct route *route = find_route(ring_set, key);
    return route ? route->pool : ring_set->config.default_pool;
}

struct resolved_key ring_set_resolve(const struct ring_set *ring_set, int pool, struct slice key)
{
    if (pool != CONFIG_NO_POOL)
        return (struct resolved_key){pool, key, NULL};
    const struct route *first = find_route(ring_set, key);
    const struct route *route = first;
    for (; route && route->written->strip; route = find_route(ring_set, key))
        key = slice_after(key, route->prefix.size);
    return (struct resolved_key){route ? route->pool : ring_set->config.default_pool, key,
                                 first ? first->written : NULL};
}

ALWAYS_INLINE void ring_set_prefetch(const struct ring_set *ring_set, int pool, struct slice key)
{
    if (pool == CONFIG_NO_POOL)
        pool = ring_set_route(ring_set, key);
    const struct placement *placement =
        ring_set->placements[(unsigned)pool + ring_set->config.pools[pool].own_zone];
    if (placement)
        placement_prefetch(placement, key);
}

ALWAYS_INLINE struct location ring_set_locate(const struct ring_set *ring_set, int pool,
                                              struct slice key)
{
    if (pool == CONFIG_NO_POOL)
        pool = ring_set_route(ring_set, key);
    assert(pool != CONFIG_NO_POOL);
    const struct placement *placement = ring_set->placements[pool];
    return (struct location){(unsigned)pool,
                             placement ? placement_locate(placement, key) : RING_SET_NO_SERVER};
}
