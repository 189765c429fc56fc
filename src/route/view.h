/* Where one configuration puts keys: listener and key -> pool -> endpoint. It knows nothing of
 * servers' health. Any thread may read it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "route/layout.h"

/* In place of an endpoint's number, for a server whose name has not resolved. */
#define VIEW_NO_ENDPOINT (-1)
/* In place of a listener's pool, when its clients have nowhere left to go. */
#define VIEW_POOL_GONE (-2)

struct view {
    struct layout *layout;
    const struct config *config;
    int **endpoints;     /* by pool, then by server */
    int *listener_pools; /* a pool, CONFIG_NO_POOL or VIEW_POOL_GONE for each listener */
    size_t listener_count;
};

/* Retains `layout` and copies `listener_pools`. No server has an endpoint yet. */
void view_init(struct view *view, struct layout *layout, const int *listener_pools,
               size_t listener_count);
void view_init_copy(struct view *view, const struct view *original);
void view_fini(struct view *view);
/* Lets go of every pool in which no server has an endpoint, and of the file, by layout_narrow. Each
 * key keeps its endpoint. A view with no endpoint at all is left as it is, being of no use to keep.
 */
void view_narrow(struct view *view);

/* The listener's own pool, CONFIG_NO_POOL, or VIEW_POOL_GONE. */
static inline int view_listener_pool(const struct view *view, int listener)
{
    return (size_t)listener < view->listener_count ? view->listener_pools[listener]
                                                   : VIEW_POOL_GONE;
}

static inline int view_endpoint(const struct view *view, struct location location)
{
    return location.server == LAYOUT_NO_SERVER ? VIEW_NO_ENDPOINT
                                               : view->endpoints[location.pool][location.server];
}

/* The listener's pool in an earlier view. A listener that is new is taken to have served its pool
 * then too. */
int view_earlier_listener_pool(const struct view *earlier, const struct view *view, int listener);

/* Whether a client of a listener with the pool `listener_pool` can have keys in `pool`. */
bool view_reaches(const struct view *view, int listener_pool, unsigned pool);
/* Whether each key goes to a pool of the same name in both. */
bool view_routes_alike(const struct view *a, const struct view *b);
