/* How much of a pool's keys each server gets. Any thread, but not one that serves traffic: it walks
 * every arc, or places up to a million keys. */
#pragma once

#include "plan/survey.h"
#include "route/ring_set.h"

/* Borrows from its ring set. Shares are fractions of 1. */
struct shares {
    const struct config_pool *pool;
    const struct placement *placement;
    enum method method;
    uint64_t sample_size; /* 0 if exact */
    struct share {
        double actual;
        double fair;
    } * servers;      /* in the pool's order */
    double skew;      /* the largest ratio of a share to its fair share */
    unsigned fullest; /* the server with the largest share */
};

void shares_init(struct shares *shares, const struct ring_set *ring_set, unsigned pool);
void shares_fini(struct shares *shares);
/* True if the fullest server gets nearly every key, and its weight is not the reason. */
bool shares_are_lopsided(const struct shares *shares);

/* The total of fair_weight over a pool. */
double shares_total_weight(const struct config_pool *pool);
/* A server's weight, or 1 where the scheme ignores it. */
double shares_fair_weight(const struct config_pool *pool, size_t server);
