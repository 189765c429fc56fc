#include "zones/zone_key.h"

#include "backend/backend.h"
#include "copies/invalidation.h"
#include "route/zone_order.h"
#include "server/server.h"

static int find_first(const struct zone_key *key)
{
    if (key->router->is_ending)
        return CONFIG_NO_POOL;
    const struct server_map *map = &key->router->current->map;
    int pool = server_map_listener_pool(map, key->listener);
    if (pool == CONFIG_NO_POOL)
        return ring_set_route(map->ring_set, key->key);
    return pool == SERVER_MAP_POOL_GONE ? CONFIG_NO_POOL : pool;
}

static int find_zone(const struct zone_key *key, uint64_t lineage)
{
    const struct config_pool *pools = key->router->current->config->pools;
    const uint64_t *lineages = key->router->current->map.lineages;
    int first = find_first(key);
    for (int i = 0; first != CONFIG_NO_POOL && i < (int)config_zone_span(&pools[first]); i++) {
        if (lineages[first + i] == lineage)
            return first + i;
    }
    return CONFIG_NO_POOL;
}

/* Returns false if the zone has gone. */
static bool find_destination(const struct zone_key *key, uint64_t lineage,
                             struct destination *destination)
{
    int pool = find_zone(key, lineage);
    if (pool != CONFIG_NO_POOL)
        destination_find(destination, key->router->current, key->listener, pool, key->key);
    return pool != CONFIG_NO_POOL;
}

const struct config_pool *zone_key_pool(const struct zone_key *key)
{
    int first = find_first(key);
    return first == CONFIG_NO_POOL ? NULL : &key->router->current->config->pools[first];
}

uint64_t zone_key_lineage(const struct zone_key *key, const struct config_pool *zone)
{
    const struct server_map *map = &key->router->current->map;
    return map->lineages[zone - map->config->pools];
}

struct pool_stats *zone_key_stats(const struct zone_key *key)
{
    int first = find_first(key);
    const struct router *router = key->router;
    return first == CONFIG_NO_POOL ? NULL : &router->current->pool_stats[first][router->number];
}

/* Ranking */

struct zone_rank zone_key_judge(const struct zone_key *key, const struct destination *destination)
{
    struct router *router = key->router;
    const struct config_pool *zone = &router->current->config->pools[destination->pool];
    struct zone_rank rank = {.lineage = router->current->map.lineages[destination->pool],
                             .index = zone->zone_index,
                             .standing = STANDING_OWED,
                             .is_out = true,
                             .is_own = zone->is_own_zone};
    if (destination->home == SERVER_MAP_NO_ENDPOINT)
        return rank;
    const struct server *server = router->current->endpoints[destination->home].server;
    int64_t lags_until = router->links[destination->home].lags_until;
    rank.is_out = false;
    rank.is_lagging = lags_until != 0 && lags_until > loop_now(router->loop);
    rank.standing = server->standing;
    rank.is_cut_off = server->awaits_keys || destination->other_count > destination->readable_count;
    rank.may_lack = server->awaits_keys || destination->other_count > 0;
    if ((server->journal_roles & JOURNAL_AS_OWN) &&
        journal_check(server->journal, key->key, JOURNAL_AS_OWN, JOURNAL_POOL(destination->pool),
                      NULL) != JOURNAL_CLEAN)
        rank.standing = STANDING_STALE;
    return rank;
}

unsigned zone_key_rank(const struct zone_key *key, struct zone_rank *ranks)
{
    const struct snapshot *snapshot = key->router->current;
    int first = find_first(key);
    if (first == CONFIG_NO_POOL)
        return 0;
    uint8_t order[CONFIG_ZONES_MAX];
    unsigned count = zone_order(&snapshot->config->pools[first], key->key, order);
    for (unsigned i = 0; i < count; i++) {
        struct destination destination;
        destination_find(&destination, snapshot, key->listener, first + order[i], key->key);
        struct zone_rank rank = zone_key_judge(key, &destination);
        unsigned place = i;
        for (; place > 0 && ranks[place - 1].standing > rank.standing; place--)
            ranks[place] = ranks[place - 1];
        ranks[place] = rank;
    }
    return count;
}

bool zone_is_source(enum standing standing, enum standing best)
{
    return standing <= best || (best != STANDING_COMPLETE && standing != STANDING_STALE);
}

/* Calls */

enum zone_sending zone_key_send_to(const struct zone_key *key, const struct pool_target *target,
                                   struct zone_call *call, const struct request *request)
{
    pool_request_init(&call->request, key->router->loop, request->verb, key->key, call->caller,
                      NULL);
    if (!target->backend)
        return ZONE_UNSENT;
    call->home = target->destination.home;
    if (call->is_counted)
        call->request.server_stats = target->backend->stats;
    return pool_request_send(&call->request, key->router, target, request, INT64_MAX) ? ZONE_SENT
                                                                                      : ZONE_UNSENT;
}

enum zone_sending zone_key_send(const struct zone_key *key, uint64_t lineage,
                                struct zone_call *call, const struct request *request)
{
    int pool = find_zone(key, lineage);
    call->request.call.verb = request->verb;
    if (pool == CONFIG_NO_POOL)
        return ZONE_UNSENT;
    struct pool_target target;
    switch (pool_target_find(&target, key->router, key->listener, pool, request, &call->waiter)) {
    case POOL_WAIT:
        return ZONE_WAITS;
    case POOL_UNSUPPORTED:
        return ZONE_UNSUPPORTED;
    case POOL_READY:
        break;
    }
    return zone_key_send_to(key, &target, call, request);
}

struct server *zone_key_server(const struct zone_key *key, uint64_t lineage)
{
    struct destination destination;
    if (!find_destination(key, lineage, &destination) || destination.home == SERVER_MAP_NO_ENDPOINT)
        return NULL;
    return key->router->current->endpoints[destination.home].server;
}

void zone_key_mark(const struct zone_key *key, uint64_t lineage)
{
    struct destination destination;
    if (find_destination(key, lineage, &destination))
        invalidation_zone_missed_write(key->router->current, &destination, key->key);
}

void zone_key_answer(const struct zone_key *key, struct pool_request *request,
                     const struct reply *reply)
{
    struct pool_stats *stats = request->pool_stats ? zone_key_stats(key) : NULL;
    if (stats)
        request->pool_stats = stats;
    pool_request_finish(request, reply);
}
