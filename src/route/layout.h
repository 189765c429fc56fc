/* A configuration with its rings built: key -> pool -> server. It knows nothing of DNS or of
 * connections. It never changes once built, so any thread may read it. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/slice.h"

struct config;
struct config_server;
struct config_tls;
struct layout;
struct placement;
struct placement_options;

/* In place of a server, in a pool that has none. */
#define LAYOUT_NO_SERVER UINT_MAX

struct location {
    unsigned pool;   /* index in config->pools */
    unsigned server; /* index in that pool's servers */
};

struct layout_change {
    unsigned pool;
    struct config_server *servers; /* owned; each as config_server_copy makes it */
    size_t server_count;
    const struct placement_options *placement;
    const struct config_tls *tls; /* NULL leaves the pool's */
};

struct layout_changes {
    struct layout_change *pools; /* each pool at most once */
    size_t count;
};

/* Takes `config`, even on failure. Slow for a large ring. Returns NULL when out of memory. A pool
 * that discovers its servers has no placement until a layout is derived with them. */
struct layout *layout_new(struct config *config);
/* A layout like `from`, but for these pools' servers and placements. It shares the rest. Finishes
 * `changes`, even on failure, and is otherwise like layout_new. */
struct layout *layout_derive(const struct layout *from, struct layout_changes *changes);
/* The same two, but a pool shares the placement of its namesake in `donor` if it would be no
 * different. `donor` may be NULL, and is not kept. */
struct layout *layout_new_sharing(struct config *config, const struct layout *donor);
struct layout *layout_derive_sharing(const struct layout *from, struct layout_changes *changes,
                                     const struct layout *donor);
/* A layout that places keys as `from` does in the pools that `is_kept` marks, and has no servers in
 * the others. It keeps alive only those pools' placements, and its configuration is an outline: see
 * config_outline_new. */
struct layout *layout_narrow(const struct layout *from, const bool *is_kept);
/* Frees them and leaves none. */
void layout_changes_fini(struct layout_changes *changes);
/* Any thread may retain and release; the last release frees. Releasing NULL does nothing. */
struct layout *layout_retain(struct layout *layout);
void layout_release(struct layout *layout);

const struct config *layout_config(const struct layout *layout);
/* As layout_new took it, before any change. */
const struct config *layout_written(const struct layout *layout);
/* NULL for a pool with no servers. */
const struct placement *layout_placement(const struct layout *layout, unsigned pool);

/* `pool` is a listener's own pool, or CONFIG_NO_POOL to follow the routes, which needs a default
 * pool. This runs for every key of every request: it takes no lock and allocates nothing. */
struct location layout_locate(const struct layout *layout, int pool, struct slice key);
/* Makes that quicker for a key that is about to be asked for. */
void layout_prefetch(const struct layout *layout, int pool, struct slice key);
/* The pool of the longest route that matches, or else the default pool, which may be
 * CONFIG_NO_POOL. */
int layout_route(const struct layout *layout, struct slice key);
