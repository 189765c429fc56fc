/* One worker's routing and its backends.
 *
 * A change of routing is process-wide. A key that changes server is not used under the new routing
 * until every worker's requests to its old server have finished, so that requests for one key never
 * overtake each other. Other keys do not wait. The worker's thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"
#include "base/slice.h"

struct backend;
struct loop;
struct routing;
struct task;

struct router {
    struct loop *loop;
    unsigned worker; /* its number, for tallies */
    struct routing *current;
    struct routing *previous; /* until the change has settled */
    struct router_link {
        struct backend *backend; /* NULL until it is needed */
        uint64_t mark;           /* the end of its requests under the previous routing */
    } * links;                   /* by endpoint */
    size_t link_count;
    int *draining; /* the endpoints that still owe this worker such requests */
    size_t draining_count;
    struct list waiters;
};

struct target {
    struct backend *backend; /* NULL if the server has no address */
    int64_t timeout;
    struct pool_tally *tally; /* NULL if the pool has gone */
};

void router_init(struct router *router, struct loop *loop, unsigned worker);
/* Fails every call. */
void router_fini(struct router *router);

/* Any earlier change must have settled. */
void router_install(struct router *router, struct routing *routing);
/* Run after each turn while `draining_count` is not 0. Returns true if this worker was the last
 * to finish with some endpoint: every worker should then get a router_wake. */
bool router_review(struct router *router);
void router_wake(struct router *router);
/* Every worker has finished with the previous routing. */
void router_settle(struct router *router);

/* These two return false if the caller has to wait, and then run `waiter` when it may try again. */
bool router_find(struct router *router, int listener, struct slice key, struct task *waiter,
                 struct target *target);
bool router_is_settled(struct router *router, struct task *waiter);

struct backend *router_backend(struct router *router, int endpoint);
