/* What becomes of keys that one pool places before a change and one pool places after it. A key
 * moves if the address of its server changes, however it is written. One thread at a time. */
#pragma once

#include "plan/survey.h"
#include "route/ring_set.h"

/* One of the two pools. Borrows from its ring set. */
struct movement_side {
    const struct config_pool *pool;
    const struct placement *placement;
    unsigned *servers; /* for each of the pool's servers, its index in the movement's */
};

/* Shares are fractions of the keys counted, and mean something after movement_finish. */
struct movement {
    struct movement_side before;
    struct movement_side after;
    /* Those of the old pool in its order, then those that only the new one has. */
    struct movement_server {
        const struct config_server *server; /* as the new pool has it, if it does */
        bool in_before;
        bool in_after;
        double before;
        double after;
        double kept;
    } * servers;
    size_t server_count;
    struct move {
        unsigned from;
        unsigned to;
        double share;
    } * moves; /* the largest first */
    size_t move_count;

    enum method method;
    struct survey sample; /* the form of the keys, if they are made up */
    uint64_t total;       /* keys or hashes counted */
    double moved;
    double least;  /* what must move to take the servers from one fair share to the next */
    double modulo; /* what hash % n over the same two lists would move */
    void *move_tree;
};

void movement_init(struct movement *movement, const struct ring_set *before, unsigned before_pool,
                   const struct ring_set *after, unsigned after_pool);
void movement_fini(struct movement *movement);

/* Count in one of these three ways, then finish. Arcs need placement_hash_alike. */
void movement_count_arcs(struct movement *movement);
void movement_count_sample(struct movement *movement, const struct survey *sample);
/* Takes the key as each file has servers store it. */
void movement_count_key(struct movement *movement, struct slice before, struct slice after);
void movement_finish(struct movement *movement);
