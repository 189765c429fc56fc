/* What a change of configuration would move. Routes and listeners divide the keys into flows, each
 * from one old pool to one new pool. Where there are zones, each pair of an old and a new zone has
 * a flow of its own. One thread at a time. */
#pragma once

#include "plan/movement.h"

struct flow {
    /* Of a pool with zones, these are the first. The movement has the zones themselves. */
    unsigned before_pool;
    unsigned after_pool;
    /* The flows between two pools follow one another, and have the same keys. */
    unsigned pair_index;
    unsigned pair_count;
    /* The keys that take this way. */
    struct selector {
        const char *listener; /* where one with its own pool decides; or NULL */
        const char *prefix;   /* less those with a longer route; empty for all the rest */
    } * selectors;
    size_t selector_count;
    struct movement movement;
};

/* A listener's own pool before and after, or CONFIG_NO_POOL where it follows the routes. */
struct entrance {
    int before_pool;
    int after_pool;
    const char *listener; /* NULL if it stands for no one listener */
};

/* Borrows the ring sets. */
struct plan {
    const struct ring_set *before;
    const struct ring_set *after;
    struct entrance *entrances;
    size_t entrance_count;
    struct flow *flows;
    size_t flow_count;
    bool narrowed; /* to one pool's listener */
    bool uses_keys;
};

/* A pool's figures. Only a list of keys tells how large each flow is; without one, they are those
 * of the flow that stays in the pool, or else of the first. With zones, they are the mean of the
 * pairs of zones. */
struct plan_pool {
    const char *name;
    const char *status; /* "kept", "added" or "removed" */
    int before_pool;    /* CONFIG_NO_POOL unless it is removed */
    int after_pool;     /* CONFIG_NO_POOL if it is removed */
    enum method method;
    bool partial; /* some flows are not in the figures */
    uint64_t keys;
    double moved;
    double least;
    double modulo;
};

void plan_init(struct plan *plan, const struct ring_set *before, const struct ring_set *after);
void plan_fini(struct plan *plan);

/* Keeps to the keys of a listener with this pool, which need not exist in the files. False if
 * neither has such a pool. */
bool plan_keep_to_pool(struct plan *plan, const char *name);
/* Prepares for plan_count_key. Keys follow the routes. False if there are only listeners with pools
 * of their own, and plan_keep_to_pool must choose. */
bool plan_expect_keys(struct plan *plan);
void plan_count_key(struct plan *plan, struct slice key);
/* If no keys were expected, this works out every flow from arcs or a sample. */
void plan_finish(struct plan *plan);

/* The old pool of the same name, or the only old pool if it has been renamed, or CONFIG_NO_POOL. */
int plan_earlier_pool(const struct plan *plan, int pool);
/* The new file's pools, then those that it removes. The caller frees the array. */
struct plan_pool *plan_pools(const struct plan *plan, size_t *count);
/* True if the flow ends in the pool, or starts in one that is removed. */
bool plan_pool_has(const struct plan_pool *pool, const struct flow *flow);
bool plan_pool_is_reached(const struct plan *plan, const struct plan_pool *pool);
/* True if the two pools hash different parts of a key, so that made-up keys may mislead. */
bool flow_depends_on_keys(const struct flow *flow);
