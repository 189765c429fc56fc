/* Where one configuration puts keys: listener and key -> pool -> endpoint. It knows nothing of
 * servers' health. Any thread may read it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "route/ring_set.h"

/* In place of an endpoint's number, for a server whose name has not resolved. */
#define SERVER_MAP_NO_ENDPOINT (-1)
/* In place of a listener's pool, when its clients have nowhere left to go. */
#define SERVER_MAP_POOL_GONE (-2)

struct server_map {
    struct ring_set *ring_set;
    const struct config *config;
    int **endpoints;     /* by pool, then by server */
    int *listener_pools; /* a pool, CONFIG_NO_POOL or SERVER_MAP_POOL_GONE for each listener */
    size_t listener_count;
    /* By pool. A zone keeps its number from map to map, even if it is renamed or was a whole pool.
     */
    uint64_t *lineages;
};

/* Retains `ring_set` and copies `listener_pools`. No server has an endpoint yet. */
void server_map_init(struct server_map *map, struct ring_set *ring_set, const int *listener_pools,
                     size_t listener_count);
void server_map_init_copy(struct server_map *map, const struct server_map *original);
void server_map_fini(struct server_map *map);
/* Lets go of every pool in which no server has an endpoint, and of the file, by ring_set_narrow.
 * Each key keeps its endpoint. A server map with no endpoint at all is left as it is, being
 * useless.
 */
void server_map_narrow(struct server_map *map);

/* The listener's own pool, CONFIG_NO_POOL, or SERVER_MAP_POOL_GONE. */
static inline int server_map_listener_pool(const struct server_map *map, int listener)
{
    return (size_t)listener < map->listener_count ? map->listener_pools[listener]
                                                  : SERVER_MAP_POOL_GONE;
}

static inline int server_map_endpoint(const struct server_map *map, struct location location)
{
    return location.server == RING_SET_NO_SERVER ? SERVER_MAP_NO_ENDPOINT
                                                 : map->endpoints[location.pool][location.server];
}

/* The listener's pool in an earlier server map. A listener that is new is taken to have served its
 * pool then too. */
int server_map_earlier_listener_pool(const struct server_map *earlier, const struct server_map *map,
                                     int listener);

/* Sets `lineages`, once the servers have their endpoints. `previous` may be NULL. `serial` is a
 * number that no earlier map had. */
void server_map_trace_lineages(struct server_map *map, const struct server_map *previous,
                               uint64_t serial);
/* The zone of the pool `first` of `other`, or that pool itself if it has none, with which `pool`
 * exchanges keys in a handover. CONFIG_NO_POOL if there is none, or if that is `first`. */
int server_map_counterpart(const struct server_map *map, unsigned pool,
                           const struct server_map *other, int first);
/* The same, in the pool of the same name. */
int server_map_namesake(const struct server_map *map, unsigned pool,
                        const struct server_map *other);
bool server_map_lists(const struct server_map *map, unsigned pool, int endpoint);

/* Whether a client of a listener with the pool `listener_pool` can have keys in `pool`. */
bool server_map_reaches(const struct server_map *map, int listener_pool, unsigned pool);
/* Whether each key goes to a pool of the same name in both. */
bool server_map_routes_alike(const struct server_map *a, const struct server_map *b);
