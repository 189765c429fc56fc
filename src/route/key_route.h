/* The step from a key as a client sends it to its pool, and to the key that servers see. It is for
 * the commands that work on keys, and not for requests. Any thread. */
#pragma once

#include "base/slice.h"

struct config_route;
struct ring_set;

struct key_route {
    unsigned pool;                    /* its first zone */
    const struct config_route *route; /* NULL for a listener's own pool, or the default pool */
    struct slice stored;              /* the end of the client's key, or all of it */
};

/* `listener_pool` is a pool, or CONFIG_NO_POOL to follow the routes. `key` may be a prefix. */
struct key_route key_route_find(const struct ring_set *ring_set, int listener_pool,
                                struct slice key);
