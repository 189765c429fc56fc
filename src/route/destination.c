#include "route/destination.h"

#include "config/config.h"
#include "route/layout.h"

static bool is_usable(void *context, unsigned server)
{
    return ((const int *)context)[server] != VIEW_NO_ENDPOINT;
}

static int find_stand_in(const struct routing *routing, unsigned pool, struct slice key)
{
    int spare = config_stand_in_pool(routing->config, pool);
    const struct placement *placement =
        spare == CONFIG_NO_POOL ? NULL : layout_placement(routing->view.layout, (unsigned)spare);
    int server =
        placement ? placement_stand_in(placement, key, is_usable, routing->homes[spare]) : -1;
    return server < 0 ? VIEW_NO_ENDPOINT : routing->homes[spare][server];
}

static void add_other(struct destination *destination, const struct routing *routing, int endpoint,
                      bool is_readable)
{
    if (endpoint == VIEW_NO_ENDPOINT || routing_is_same_cache(routing, endpoint, destination->home))
        return;
    struct other *other = destination->others;
    struct other *end = other + destination->other_count;
    while (other < end && other->endpoint != endpoint)
        other++;
    if (other == end) {
        *other = (struct other){.endpoint = endpoint};
        destination->other_count++;
    }
    if (is_readable && !other->is_readable && !routing->endpoints[endpoint].is_out) {
        other->is_readable = true;
        destination->readable_count++;
    }
}

struct location destination_in_era(const struct routing *routing, const struct era *era,
                                   int listener, struct slice key)
{
    int pool = view_earlier_listener_pool(&era->view, &routing->view, listener);
    if (pool == VIEW_POOL_GONE)
        return (struct location){0, LAYOUT_NO_SERVER};
    return layout_locate(era->view.layout, pool, key);
}

/* A server that is leaving its pool still hands its keys over, unless another process has taken its
 * address since. */
static bool can_read_owner(const struct routing *routing, struct location location, int owner)
{
    const struct config_pool *pool = &routing->config->pools[location.pool];
    int64_t left_at = pool->servers[location.server].left_at;
    return left_at == 0 ||
           (pool->handover != CONFIG_OFF && routing->endpoints[owner].replaced_at < left_at);
}

__attribute__((noinline)) static void find_others(struct destination *destination,
                                                  const struct routing *routing, int listener,
                                                  struct location location, struct slice key)
{
    int owner = view_endpoint(&routing->view, location);
    int earlier[ROUTING_ERAS_MAX];
    for (size_t i = 0; i < routing->era_count; i++) {
        const struct era *era = &routing->eras[i];
        enum era_phase phase = era->phases[location.pool];
        earlier[i] = VIEW_NO_ENDPOINT;
        if (phase == ERA_IGNORED)
            continue;
        struct location then = destination_in_era(routing, era, listener, key);
        earlier[i] = view_endpoint(&era->view, then);
        if (era->pauses[location.pool] && earlier[i] != VIEW_NO_ENDPOINT &&
            !routing_is_same_cache(routing, earlier[i], owner)) {
            destination->is_disputed = true;
            destination->stays |= phase == ERA_HOME;
        }
        if (phase == ERA_HOME && earlier[i] != VIEW_NO_ENDPOINT &&
            !routing->endpoints[earlier[i]].is_out &&
            era->view.config->pools[then.pool].servers[then.server].left_at == 0)
            destination->home = earlier[i];
    }

    /* An owner with no address has no journal, so nothing may stand in for it. */
    destination->owner = owner;
    if (destination->home == VIEW_NO_ENDPOINT && owner != VIEW_NO_ENDPOINT) {
        destination->home = find_stand_in(routing, location.pool, key);
        destination->is_guest = destination->home != VIEW_NO_ENDPOINT;
    }
    if (owner != VIEW_NO_ENDPOINT)
        add_other(destination, routing, owner, can_read_owner(routing, location, owner));
    for (size_t i = 0; i < routing->era_count; i++)
        add_other(destination, routing, earlier[i],
                  era_phase_is_readable(routing->eras[i].phases[location.pool]));
}

void destination_find(struct destination *destination, const struct routing *routing, int listener,
                      int listener_pool, struct slice key)
{
    struct location location = layout_locate(routing->view.layout, listener_pool, key);
    destination->pool = location.pool;
    destination->home = location.server == LAYOUT_NO_SERVER
                            ? VIEW_NO_ENDPOINT
                            : routing->homes[location.pool][location.server];
    destination->owner = destination->home;
    destination->is_guest = destination->is_disputed = destination->stays = false;
    destination->other_count = 0;
    destination->readable_count = 0;
    if (destination->home == VIEW_NO_ENDPOINT || routing->era_count > 0)
        find_others(destination, routing, listener, location, key);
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
