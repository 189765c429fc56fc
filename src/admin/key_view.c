#include "admin/key_view.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "server/server.h"

static int find_listener(const struct server_map *map, int pool)
{
    for (size_t i = 0; i < map->listener_count; i++) {
        if (map->listener_pools[i] == pool)
            return (int)i;
    }
    return -1;
}

char *key_view_init(struct key_view *view, struct router *router, struct slice pool)
{
    if (!router->current)
        return must_format("it is still starting; try again");
    const struct server_map *map = &router->current->map;
    const struct config *config = map->config;
    *view = (struct key_view){.router = router, .pool = CONFIG_NO_POOL};
    if (pool.size > 0) {
        char *name = must(strndup(pool.data, pool.size));
        view->pool = config_find_pool(config, name);
        free(name);
        if (view->pool == CONFIG_NO_POOL)
            return must_format("it has no pool '%.*s'; `mcring status` lists the pools",
                               (int)pool.size, pool.data);
    }
    view->listener = find_listener(map, view->pool);
    if (view->listener < 0)
        view->listener = find_listener(map, CONFIG_NO_POOL);
    if (view->listener < 0 && config->listed_pool_count == 1)
        view->listener = find_listener(map, 0);
    if (view->listener >= 0)
        return NULL;
    return pool.size > 0
               ? must_format("no listener leads to pool %s", config->pools[view->pool].name)
               : must_format("each listener has a pool of its own; choose one with --pool NAME");
}

struct resolved_key key_view_resolve(const struct key_view *view, struct slice key)
{
    const struct server_map *map = &view->router->current->map;
    return ring_set_resolve(map->ring_set, server_map_listener_pool(map, view->listener), key);
}

static uint64_t add_text(uint64_t digest, const char *text)
{
    return XXH64(text, strlen(text), digest);
}

uint64_t key_view_digest(const struct key_view *view)
{
    const struct server_map *map = &view->router->current->map;
    const struct config *config = map->config;
    int own = server_map_listener_pool(map, view->listener);
    if (own != CONFIG_NO_POOL)
        return add_text(0, config->pools[own].name);
    uint64_t digest = add_text(0, config->pools[config->default_pool].name);
    for (size_t i = 0; i < config->route_count; i++) {
        const struct config_route *route = &config->routes[i];
        digest = add_text(add_text(digest + route->strip, route->prefix),
                          config->pools[route->pool].name);
    }
    return digest;
}

bool key_view_covers(const struct key_view *view, int pool)
{
    return view->pool == CONFIG_NO_POOL || view->pool == pool;
}

unsigned key_view_rank(const struct key_view *view, const struct resolved_key *resolved,
                       struct zone_rank *ranks)
{
    struct zone_key key = {.router = view->router,
                           .listener = view->listener,
                           .key = resolved->stored,
                           .first = resolved->pool,
                           .snapshot_number = view->router->current->number};
    return zone_key_rank(&key, ranks);
}

bool key_view_is_member(const struct snapshot *snapshot, unsigned pool, int endpoint)
{
    for (unsigned i = pool; i < pool + config_zone_span(&snapshot->config->pools[pool]); i++) {
        int spare = config_stand_in_pool(snapshot->config, i);
        if (server_map_lists(&snapshot->map, i, endpoint) ||
            (spare != CONFIG_NO_POOL &&
             server_map_lists(&snapshot->map, (unsigned)spare, endpoint)))
            return true;
    }
    return false;
}

bool key_view_is_source(const struct snapshot *snapshot, unsigned pool, int endpoint)
{
    for (size_t i = 0; i < snapshot->handover_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        bool is_heeded = false;
        for (unsigned zone = 0; zone < config_zone_span(&snapshot->config->pools[pool]); zone++)
            is_heeded |= handover->phases[pool + zone] != HANDOVER_IGNORED;
        HANDOVER_EACH_MEMBER (handover, at) {
            if (is_heeded && server_map_endpoint(&handover->map, at) == endpoint)
                return true;
        }
    }
    return false;
}

const char *key_view_server_name(const struct snapshot *snapshot, int endpoint)
{
    const struct endpoint *found = &snapshot->endpoints[endpoint];
    const struct config_pool *pool = &snapshot->config->pools[found->pool];
    for (size_t i = 0; i < pool->server_count; i++) {
        if (snapshot->map.endpoints[found->pool][i] == endpoint)
            return pool->servers[i].address.text;
    }
    return found->server->name;
}

static bool reads_from(const struct snapshot *snapshot, const struct destination *destination,
                       int endpoint)
{
    for (unsigned i = 0; i < destination->other_count; i++) {
        if (destination->others[i].endpoint == endpoint)
            return destination->others[i].is_readable;
    }
    return snapshot_is_same_cache(snapshot, destination->home, endpoint);
}

/* Whether a read gets as far as that zone, if those before it miss. */
static bool asks_zone(const struct zone_rank *ranks, unsigned place)
{
    if (ranks[place].is_out || ranks[place].is_behind)
        return false;
    for (const struct zone_rank *rank = ranks; rank < ranks + place; rank++) {
        if (!rank->is_out && !rank->is_behind &&
            !zone_is_source(ranks[place].standing,
                            zone_standing_of_miss(rank->standing, rank->is_cut_off)))
            return false;
    }
    return true;
}

struct key_copy key_view_judge(const struct key_view *view, const struct resolved_key *resolved,
                               int endpoint)
{
    const struct snapshot *snapshot = view->router->current;
    struct zone_rank ranks[CONFIG_ZONES_MAX];
    unsigned count = key_view_rank(view, resolved, ranks);
    struct key_copy copy = {0};
    enum journal_role role = JOURNAL_AS_OWN;
    uint64_t pools = 0;
    for (unsigned i = 0; i < count; i++) {
        struct destination destination;
        destination_find(&destination, snapshot, view->listener, (int)ranks[i].place.pool,
                         resolved->stored);
        pools |= JOURNAL_POOL(destination.pool);
        if (reads_from(snapshot, &destination, endpoint)) {
            copy.is_consulted |= asks_zone(ranks, i);
            role = destination_role(&destination, endpoint);
        }
    }
    const struct server *server = snapshot->endpoints[endpoint].server;
    struct journal_finding finding = {0};
    enum journal_verdict verdict =
        server->journal_roles & role
            ? journal_check(server->journal, resolved->stored, role, pools, &finding)
            : JOURNAL_CLEAN;
    copy.is_stale = verdict == JOURNAL_STALE || verdict == JOURNAL_DOUBTFUL;
    copy.cutoff = finding.cutoff;
    return copy;
}
