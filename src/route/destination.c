#include "route/destination.h"

#include "base/inlining.h"
#include "config/config.h"
#include "route/ring_set.h"

static bool is_usable(void *context, unsigned server)
{
    return ((const int *)context)[server] != SERVER_MAP_NO_ENDPOINT;
}

static int find_stand_in(const struct snapshot *snapshot, unsigned pool, struct slice key)
{
    int spare = config_stand_in_pool(snapshot->config, pool);
    const struct placement *placement =
        spare == CONFIG_NO_POOL ? NULL
                                : ring_set_placement(snapshot->map.ring_set, (unsigned)spare);
    int server =
        placement ? placement_stand_in(placement, key, is_usable, snapshot->homes[spare]) : -1;
    return server < 0 ? SERVER_MAP_NO_ENDPOINT : snapshot->homes[spare][server];
}

static void add_other(struct destination *destination, const struct snapshot *snapshot,
                      int endpoint, bool is_readable)
{
    if (endpoint == SERVER_MAP_NO_ENDPOINT ||
        snapshot_is_same_cache(snapshot, endpoint, destination->home))
        return;
    struct other *other = destination->others;
    struct other *end = other + destination->other_count;
    while (other < end && other->endpoint != endpoint)
        other++;
    if (other == end) {
        *other = (struct other){.endpoint = endpoint};
        destination->other_count++;
    }
    if (is_readable && !other->is_readable && !snapshot->endpoints[endpoint].is_out &&
        !snapshot_is_behind(snapshot, endpoint)) {
        other->is_readable = true;
        destination->readable_count++;
    }
}

/* A server that has moved to another zone may own the key there. Its copy is then that zone's. */
static bool is_in_other_zone(const struct snapshot *snapshot, unsigned pool, int endpoint,
                             struct slice key)
{
    const struct server_map *map = &snapshot->map;
    unsigned first = config_first_zone(map->config, pool);
    for (unsigned i = first; i < first + config_zone_span(&map->config->pools[first]); i++) {
        if (i != pool && snapshot_is_same_cache(
                             snapshot, endpoint,
                             server_map_endpoint(map, ring_set_locate(map->ring_set, (int)i, key))))
            return true;
    }
    return false;
}

unsigned destination_in_handover(const struct snapshot *snapshot, const struct handover *handover,
                                 int listener, unsigned pool, struct slice key,
                                 struct earlier_place *places)
{
    int earlier = server_map_earlier_listener_pool(&handover->map, &snapshot->map, listener);
    if (earlier == SERVER_MAP_POOL_GONE || handover->phases[pool] == HANDOVER_IGNORED)
        return 0;
    if (earlier == CONFIG_NO_POOL)
        earlier = ring_set_route(handover->map.ring_set, key);
    struct handover_source sources[CONFIG_ZONES_MAX];
    unsigned source_count = handover_sources(handover, earlier, &snapshot->map, pool, sources);
    unsigned count = 0;
    for (unsigned i = 0; i < source_count; i++) {
        struct location then = ring_set_locate(handover->map.ring_set, (int)sources[i].pool, key);
        places[count] = (struct earlier_place){then, server_map_endpoint(&handover->map, then),
                                               sources[i].is_surplus};
        count += places[count].endpoint != SERVER_MAP_NO_ENDPOINT &&
                 !is_in_other_zone(snapshot, pool, places[count].endpoint, key);
    }
    return count;
}

/* A server that is leaving its pool still hands its keys over, unless another process has taken its
 * address since. */
static bool can_read_owner(const struct snapshot *snapshot, struct location location, int owner)
{
    const struct config_pool *pool = &snapshot->config->pools[location.pool];
    int64_t left_at = pool->servers[location.server].left_at;
    return left_at == 0 ||
           (pool->handover != CONFIG_OFF && snapshot->endpoints[owner].replaced_at < left_at);
}

static void heed_rollout(struct destination *destination, const struct snapshot *snapshot,
                         const struct handover *handover, const struct earlier_place *place,
                         int owner)
{
    enum handover_phase phase = handover->phases[destination->pool];
    struct location then = place->location;
    if (handover->pauses[destination->pool] &&
        !snapshot_is_same_cache(snapshot, place->endpoint, owner)) {
        destination->is_disputed = true;
        destination->stays |= phase == HANDOVER_HOME;
    }
    if (phase == HANDOVER_HOME && !snapshot->endpoints[place->endpoint].is_out &&
        handover->map.config->pools[then.pool].servers[then.server].left_at == 0)
        destination->home = place->endpoint;
}

__attribute__((noinline)) static void find_others(struct destination *destination,
                                                  const struct snapshot *snapshot, int listener,
                                                  struct location location, struct slice key)
{
    int owner = server_map_endpoint(&snapshot->map, location);
    struct other earlier[SNAPSHOT_HANDOVERS_MAX];
    size_t count = 0;
    bool has_surplus = false; /* the owner was in another zone of the key's earlier pool */
    for (size_t i = 0; i < snapshot->handover_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        struct earlier_place places[CONFIG_ZONES_MAX];
        unsigned found =
            destination_in_handover(snapshot, handover, listener, location.pool, key, places);
        for (unsigned j = 0; j < found && count < COUNT_OF(earlier); j++) {
            bool is_readable = handover_phase_is_readable(handover->phases[location.pool]);
            earlier[count++] =
                (struct other){places[j].endpoint, is_readable && !places[j].is_surplus};
            has_surplus |=
                places[j].is_surplus && snapshot_is_same_cache(snapshot, places[j].endpoint, owner);
            if (!places[j].is_surplus)
                heed_rollout(destination, snapshot, handover, &places[j], owner);
        }
    }

    /* An owner with no address has no journal, so nothing may stand in for it. */
    destination->owner = owner;
    if (destination->home == SERVER_MAP_NO_ENDPOINT && owner != SERVER_MAP_NO_ENDPOINT) {
        destination->home = find_stand_in(snapshot, location.pool, key);
        destination->is_guest = destination->home != SERVER_MAP_NO_ENDPOINT;
    }
    if (owner != SERVER_MAP_NO_ENDPOINT)
        add_other(destination, snapshot, owner,
                  !has_surplus && can_read_owner(snapshot, location, owner));
    for (size_t i = 0; i < count; i++)
        add_other(destination, snapshot, earlier[i].endpoint, earlier[i].is_readable);
}

ALWAYS_INLINE void destination_find(struct destination *destination,
                                    const struct snapshot *snapshot, int listener,
                                    int listener_pool, struct slice key)
{
    struct location location = ring_set_locate(snapshot->map.ring_set, listener_pool, key);
    destination_init(destination, location.pool,
                     location.server == RING_SET_NO_SERVER
                         ? SERVER_MAP_NO_ENDPOINT
                         : snapshot->homes[location.pool][location.server]);
    if (destination->home == SERVER_MAP_NO_ENDPOINT || snapshot->handover_count > 0)
        find_others(destination, snapshot, listener, location, key);
}

bool destination_find_earlier(struct destination *destination, const struct snapshot *earlier,
                              const struct snapshot *snapshot, int listener, unsigned pool,
                              struct slice key)
{
    const struct server_map *map = &earlier->map;
    int then = server_map_earlier_listener_pool(map, &snapshot->map, listener);
    if (then == SERVER_MAP_POOL_GONE)
        return false;
    if (snapshot->config->has_zones || earlier->config->has_zones) {
        then = server_map_counterpart(&snapshot->map, pool, map,
                                      then == CONFIG_NO_POOL ? ring_set_route(map->ring_set, key)
                                                             : then);
        if (then == CONFIG_NO_POOL)
            return false;
    }
    destination_find(destination, earlier, listener, then, key);
    return true;
}

bool destination_equal(const struct destination *a, const struct destination *b)
{
    if (a->home != b->home || a->is_guest != b->is_guest || a->is_disputed != b->is_disputed ||
        a->stays != b->stays || a->other_count != b->other_count)
        return false;
    for (unsigned i = 0; i < a->other_count; i++) {
        if (a->others[i].endpoint != b->others[i].endpoint ||
            a->others[i].is_readable != b->others[i].is_readable)
            return false;
    }
    return true;
}
