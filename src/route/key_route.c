#include "route/key_route.h"

#include "config/config.h"
#include "route/ring_set.h"

struct key_route key_route_find(const struct ring_set *ring_set, int listener_pool,
                                struct slice key)
{
    if (listener_pool != CONFIG_NO_POOL)
        return (struct key_route){.pool = (unsigned)listener_pool, .stored = key};
    const struct config *config = ring_set_config(ring_set);
    struct resolved_key resolved = ring_set_resolve(ring_set, CONFIG_NO_POOL, key);
    struct key_route found = {.pool = (unsigned)resolved.pool, .stored = resolved.stored};
    for (size_t i = 0; i < config->route_count; i++) {
        const struct config_route *route = &config->routes[i];
        if (slice_starts_with(key, slice_of(route->prefix)) &&
            (!found.route || strlen(route->prefix) > strlen(found.route->prefix)))
            found.route = route;
    }
    return found;
}
