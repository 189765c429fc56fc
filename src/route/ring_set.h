/* A configuration with its rings built: key -> pool -> server. It knows nothing of DNS or of
 * connections. It never changes once built, so any thread may read it. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/slice.h"

struct config;
struct config_route;
struct config_server;
struct config_tls;
struct placement;
struct placement_options;
struct ring_set;

/* In place of a server, in a pool that has none. */
#define RING_SET_NO_SERVER UINT_MAX

struct location {
    unsigned pool;   /* index in config->pools */
    unsigned server; /* index in that pool's servers */
};

struct ring_set_change {
    unsigned pool;
    struct config_server *servers; /* owned; each as config_server_copy makes it */
    size_t server_count;
    const struct placement_options *placement;
    const struct config_tls *tls; /* NULL leaves the pool's */
};

struct ring_set_changes {
    struct ring_set_change *pools; /* each pool at most once */
    size_t count;
};

/* Takes `config`, even on failure. Slow for a large ring. Returns NULL when out of memory. A pool
 * that discovers its servers has no placement until a ring set is derived with them. A pool shares
 * the placement of its namesake in `donor` if it would be no different. `donor` may be NULL, and is
 * not kept. */
struct ring_set *ring_set_new(struct config *config, const struct ring_set *donor);
/* The same for a configuration that config_outline_free frees. It may borrow from that of `lender`,
 * which is then retained. That may be NULL. */
struct ring_set *ring_set_new_outline(struct config *outline, const struct ring_set *donor,
                                      const struct ring_set *lender);
/* A ring set like `from`, but for these pools' servers and placements. It shares the rest. Finishes
 * `changes`, even on failure, and is otherwise like ring_set_new. */
struct ring_set *ring_set_derive(const struct ring_set *from, struct ring_set_changes *changes,
                                 const struct ring_set *donor);
/* A ring set that places keys as `from` does in the pools that `is_kept` marks, and has no servers
 * in the others. It keeps alive only those pools' placements, and its configuration is an outline:
 * see config_outline_new. */
struct ring_set *ring_set_narrow(const struct ring_set *from, const bool *is_kept);
/* Frees them and leaves none. */
void ring_set_changes_fini(struct ring_set_changes *changes);
/* Any thread may retain and release; the last release frees. Releasing NULL does nothing. */
struct ring_set *ring_set_retain(struct ring_set *ring_set);
void ring_set_release(struct ring_set *ring_set);

const struct config *ring_set_config(const struct ring_set *ring_set);
/* As ring_set_new took it, before any change. */
const struct config *ring_set_written(const struct ring_set *ring_set);
/* NULL for a pool with no servers. */
const struct placement *ring_set_placement(const struct ring_set *ring_set, unsigned pool);

/* `pool` is a listener's own pool or a zone, or CONFIG_NO_POOL to follow the routes, which needs a
 * default pool and leads to a pool's first zone. This runs for every key of every request: it takes
 * no lock and allocates nothing. */
struct location ring_set_locate(const struct ring_set *ring_set, int pool, struct slice key);
/* Makes that quicker for a key that is about to be asked for. */
void ring_set_prefetch(const struct ring_set *ring_set, int pool, struct slice key);
/* The pool of the longest route that matches, or else the default pool, which may be
 * CONFIG_NO_POOL. */
int ring_set_route(const struct ring_set *ring_set, struct slice key);

/* What becomes of a key as a client spells it. Every other function takes keys as servers store
 * them, and a stored key resolves to itself. */
struct resolved_key {
    int pool;            /* as ring_set_route gives it, unless the listener has its own */
    struct slice stored; /* the end of the client's key; empty if that is only a stripped prefix */
    /* The longest that the client's key matches. NULL for none, or for a listener's own pool. */
    const struct config_route *route;
};
/* `pool` is as for ring_set_locate. A listener with its own pool strips nothing. */
struct resolved_key ring_set_resolve(const struct ring_set *ring_set, int pool, struct slice key);
