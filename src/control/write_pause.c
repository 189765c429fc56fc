#include "control/write_pause.h"

#include <strings.h>

#include "config/config.h"
#include "config/routing.h"
#include "copies/router.h"

static bool keeps_listener(const struct config *a, const struct config_listener *listener,
                           const struct config *b)
{
    for (size_t i = 0; i < b->listener_count; i++) {
        if (socket_address_compare(&listener->address.socket, &b->listeners[i].address.socket) == 0)
            return routing_is_same_pool(a, listener->pool, b, b->listeners[i].pool);
    }
    return true;
}

static bool keys_keep_their_pools(const struct config *a, const struct config *b)
{
    bool is_same = routing_is_alike(a, b);
    for (size_t i = 0; is_same && i < a->listener_count; i++)
        is_same = keeps_listener(a, &a->listeners[i], b);
    return is_same;
}

/* Requests to a plain pool take no lock, so they would overtake those that are under way. */
static bool pools_keep_zones(const struct config *a, const struct config *b)
{
    for (size_t i = 0; i < a->pool_count; i++) {
        int same = a->pools[i].zone ? config_find_pool(b, a->pools[i].name) : CONFIG_NO_POOL;
        if (same != CONFIG_NO_POOL && !b->pools[same].zone)
            return false;
    }
    return true;
}

static bool share_a_server(const struct config_pool *a, const struct config_pool *b)
{
    for (size_t i = 0; i < a->server_count; i++) {
        for (size_t j = 0; j < b->server_count; j++) {
            if (strcasecmp(a->servers[i].address.text, b->servers[j].address.text) == 0)
                return true;
        }
    }
    return false;
}

static bool servers_keep_their_zones(const struct config *a, const struct config *b)
{
    for (const struct config_pool *zone = a->pools; zone < a->pools + a->pool_count; zone++) {
        int first = zone->zone ? config_find_pool(b, zone->name) : CONFIG_NO_POOL;
        for (unsigned i = 0; first != CONFIG_NO_POOL && i < config_zone_span(&b->pools[first]);
             i++) {
            const struct config_pool *other = &b->pools[first + (int)i];
            if (strcmp(zone->title, other->title) != 0 && share_a_server(zone, other))
                return false;
        }
    }
    return true;
}

static void on_granted(struct claim *claim)
{
    struct write_pause *pause = CONTAINER_OF(claim, struct write_pause, claim);
    pause->state = PAUSE_BEGUN;
    pause->on_begun(pause->context);
}

bool write_pause_admits(struct write_pause *pause, const struct config *served,
                        const struct config *next)
{
    return !served->has_zones ||
           (keys_keep_their_pools(served, next) && pools_keep_zones(served, next) &&
            servers_keep_their_zones(served, next)) ||
           write_pause_begin(pause);
}

bool write_pause_begin(struct write_pause *pause)
{
    if (pause->state == PAUSE_NONE) {
        pause->claim = (struct claim){.mailbox = pause->router->mailbox, .on_granted = on_granted};
        bool is_granted = key_locks_claim_all(pause->router->group->zone_locks, &pause->claim);
        pause->state = is_granted ? PAUSE_BEGUN : PAUSE_WANTED;
    }
    return pause->state == PAUSE_BEGUN;
}

void write_pause_end(struct write_pause *pause)
{
    if (pause->state != PAUSE_BEGUN)
        return;
    pause->state = PAUSE_NONE;
    key_locks_release(pause->router->group->zone_locks, &pause->claim);
}
