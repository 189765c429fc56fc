/* A configuration with its rings built: key -> pool -> server. It knows nothing of DNS or of
 * connections. It never changes once built, so any thread may read it. */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "base/slice.h"

struct config;
struct layout;
struct placement;

/* In place of a server, in a pool that has none. */
#define LAYOUT_NO_SERVER UINT_MAX

struct location {
    unsigned pool;   /* index in config->pools */
    unsigned server; /* index in that pool's servers */
};

/* Takes `config`, even on failure. Slow for a large ring. Returns NULL when out of memory. */
struct layout *layout_new(struct config *config);
/* Any thread may retain and release; the last release frees. Releasing NULL does nothing. */
struct layout *layout_retain(struct layout *layout);
void layout_release(struct layout *layout);

const struct config *layout_config(const struct layout *layout);
const struct placement *layout_placement(const struct layout *layout, unsigned pool);

/* `pool` is a listener's own pool, or CONFIG_NO_POOL to follow the routes, which needs a default
 * pool. This runs for every key of every request: it takes no lock and allocates nothing. */
struct location layout_locate(const struct layout *layout, int pool, struct slice key);
/* The pool of the longest route that matches, or else the default pool, which may be
 * CONFIG_NO_POOL. */
int layout_route(const struct layout *layout, struct slice key);
