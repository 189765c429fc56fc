/* Sends one request, with one key, to one pool: by the plain path, or else as a slow request. It
 * knows nothing of clients, so a caller can send one request to several pools with one of these for
 * each. The router's thread only. */
#pragma once

#include "copies/router.h"

/* Its user embeds it, and keeps it and its key alive until `on_reply` has run. */
struct pool_request {
    struct call call;
    /* `reply` is NULL if the server failed or ran out of time. */
    void (*on_reply)(struct pool_request *request, const struct reply *reply);
    struct pool_stats *pool_stats;     /* where it is counted, or NULL for nowhere */
    struct server_stats *server_stats; /* the same */
    struct server_stats *part_stats;   /* the same; see snapshot_part */
    struct loop *loop;
    int64_t started;
    size_t held; /* the memory that a slow request takes for it */
};

/* Where a request is about to go. It lasts until the end of the turn. */
struct pool_target {
    int listener;
    struct backend *backend; /* its home's, or NULL */
    bool is_refused;         /* by the cluster, and then it has no backend */
    struct destination destination;
};

enum pool_readiness {
    POOL_READY,
    POOL_WAIT,        /* `waiter` is run when the caller may ask again */
    POOL_UNSUPPORTED, /* the key's server cannot take the request */
};

/* `pool` is a pool, or CONFIG_NO_POOL to follow the routes. */
enum pool_readiness pool_target_find(struct pool_target *target, struct router *router,
                                     int listener, int pool, const struct request *request,
                                     struct task *waiter);

/* The same for a key that was found earlier under this snapshot, at `home` and with no other
 * servers. The router must be settled, and have no server pending and no conditions. */
enum pool_readiness pool_target_recall(struct pool_target *target, struct router *router,
                                       int listener, unsigned pool, int home,
                                       const struct request *request, struct task *waiter);

/* Whether a value may pass through the proxy for any request to it, since the key may have to move.
 */
static inline bool pool_target_may_fetch(const struct pool_target *target)
{
    return target->destination.readable_count > 0;
}

/* `key` is the user's copy. Requests with one `caller` run in order. Until it is sent, it counts in
 * `stats`. */
void pool_request_init(struct pool_request *pool_request, struct loop *loop,
                       const struct verb *verb, struct slice key, const void *caller,
                       struct pool_stats *stats);
/* `on_reply` runs later. Returns false instead if the request fails at once, as it does if the
 * key's server has timed out since `patient_since`. The caller then calls pool_request_finish. */
bool pool_request_send(struct pool_request *pool_request, struct router *router,
                       const struct pool_target *target, const struct request *request,
                       int64_t patient_since);
/* Counts it, and runs `on_reply`. */
static inline void pool_request_finish(struct pool_request *pool_request, const struct reply *reply)
{
    pool_request->call.finish(&pool_request->call, reply);
}
