#include "zones/zone_key.h"

#include "backend/backend.h"
#include "copies/agreement.h"
#include "copies/invalidation.h"
#include "route/zone_order.h"
#include "server/server.h"

void zone_key_route(struct zone_key *key)
{
    const struct snapshot *snapshot = key->router->current;
    int pool = server_map_listener_pool(&snapshot->map, key->listener);
    if (pool == CONFIG_NO_POOL)
        pool = ring_set_route(snapshot->map.ring_set, key->key);
    key->first = pool == SERVER_MAP_POOL_GONE ? CONFIG_NO_POOL : pool;
    key->snapshot_number = snapshot->number;
}

static int find_first(struct zone_key *key)
{
    return zone_key_pool(key) ? key->first : CONFIG_NO_POOL;
}

static int find_zone(struct zone_key *key, uint64_t lineage)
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

bool zone_key_find(struct zone_key *key, uint64_t lineage, struct destination *destination)
{
    int pool = find_zone(key, lineage);
    if (pool != CONFIG_NO_POOL)
        destination_find(destination, key->router->current, key->listener, pool, key->key);
    return pool != CONFIG_NO_POOL;
}

uint64_t zone_key_lineage(struct zone_key *key, const struct config_pool *zone)
{
    const struct server_map *map = &key->router->current->map;
    return map->lineages[zone - map->config->pools];
}

struct pool_stats *zone_key_stats(struct zone_key *key)
{
    int first = find_first(key);
    const struct router *router = key->router;
    return first == CONFIG_NO_POOL ? NULL : &router->current->pool_stats[first][router->number];
}

/* Ranking */

enum standing zone_standing(const struct snapshot *snapshot, int endpoint)
{
    return snapshot->is_shared ? snapshot->endpoints[endpoint].standing
                               : snapshot->endpoints[endpoint].server->standing;
}

bool zone_is_cut_off(const struct server *server, const struct destination *destination)
{
    return server->awaits_keys || destination->other_count > destination->readable_count;
}

/* A member knows of a restart before its cluster has agreed on what follows. */
bool zone_may_lack(const struct server *server, const struct destination *destination)
{
    return server->awaits_keys || destination->other_count > 0 ||
           server->standing != STANDING_COMPLETE;
}

static struct zone_rank judge(struct zone_key *key, const struct destination *destination)
{
    struct router *router = key->router;
    const struct snapshot *snapshot = router->current;
    const struct config_pool *zone = &snapshot->config->pools[destination->pool];
    bool is_plain = destination->other_count == 0 && !router->previous && !snapshot->has_pending &&
                    !snapshot->has_conditions;
    struct zone_rank rank = {
        .place = {snapshot->map.lineages[destination->pool],
                  is_plain ? snapshot->number : UINT64_MAX, destination->pool, destination->home},
        .index = zone->zone_index,
        .standing = STANDING_OWED,
        .is_out = true,
        .is_own = zone->is_own_zone,
    };
    if (destination->home == SERVER_MAP_NO_ENDPOINT)
        return rank;
    const struct server *server = router->current->endpoints[destination->home].server;
    int64_t lags_until = router->links[destination->home].lags_until;
    rank.is_out = false;
    rank.is_lagging = lags_until != 0 && lags_until > loop_now(router->loop);
    rank.is_behind = snapshot_is_behind(snapshot, destination->home);
    rank.standing = zone_standing(snapshot, destination->home);
    rank.is_cut_off = zone_is_cut_off(server, destination);
    rank.may_lack = zone_may_lack(server, destination);
    if ((server->journal_roles & JOURNAL_AS_OWN) &&
        journal_check(server->journal, key->key, JOURNAL_AS_OWN, JOURNAL_POOL(destination->pool),
                      NULL) != JOURNAL_CLEAN)
        rank.standing = STANDING_STALE;
    return rank;
}

unsigned zone_key_rank(struct zone_key *key, struct zone_rank *ranks)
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
        struct zone_rank rank = judge(key, &destination);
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

enum zone_sending zone_key_send_to(struct zone_key *key, const struct pool_target *target,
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

enum zone_sending zone_key_send(struct zone_key *key, const struct zone_place *place,
                                struct zone_call *call, const struct request *request)
{
    struct router *router = key->router;
    bool is_known = !router->is_ending && place->snapshot_number == router->current->number;
    int pool = is_known ? (int)place->pool : find_zone(key, place->lineage);
    call->request.call.verb = request->verb;
    if (pool == CONFIG_NO_POOL || !agreement_permits(router))
        return ZONE_UNSENT;
    struct pool_target target;
    switch (is_known
                ? pool_target_recall(&target, router, key->listener, place->pool, place->home,
                                     request, &call->waiter)
                : pool_target_find(&target, router, key->listener, pool, request, &call->waiter)) {
    case POOL_WAIT:
        return ZONE_WAITS;
    case POOL_UNSUPPORTED:
        return ZONE_UNSUPPORTED;
    case POOL_READY:
        break;
    }
    return zone_key_send_to(key, &target, call, request);
}

struct server *zone_key_server(struct zone_key *key, uint64_t lineage)
{
    struct destination destination;
    if (!zone_key_find(key, lineage, &destination) || destination.home == SERVER_MAP_NO_ENDPOINT)
        return NULL;
    return key->router->current->endpoints[destination.home].server;
}

void zone_key_mark(struct zone_key *key, uint64_t lineage)
{
    struct destination destination;
    if (zone_key_find(key, lineage, &destination))
        invalidation_zone_missed_write(key->router->current, &destination, key->key);
}

void zone_key_answer(struct zone_key *key, struct pool_request *request, const struct reply *reply)
{
    struct pool_stats *stats = request->pool_stats ? zone_key_stats(key) : NULL;
    if (stats)
        request->pool_stats = stats;
    pool_request_finish(request, reply);
}
