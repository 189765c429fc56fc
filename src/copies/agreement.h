/* What a cluster asks of requests. Outside a cluster, it asks nothing.
 *
 * A member needs a permit to serve, which runs out unless it is renewed. And while a snapshot is
 * only proposed, other members may still go by the agreed one, so a key whose destination differs
 * between the two is held. cluster/ sets all of this. The router's thread only. */
#pragma once

#include "copies/router.h"
#include "net/loop.h"

static inline bool agreement_permits(struct router *router)
{
    return loop_now(router->loop) <=
           atomic_load_explicit(&router->group->agreement.permit, memory_order_acquire);
}

/* Whether the router's snapshot is only proposed. */
static inline bool agreement_is_awaited(const struct router *router)
{
    return router->current->agreed &&
           router->group->agreement.agreed_number < router->current->number;
}

enum agreement_verdict {
    AGREEMENT_ALLOWS,
    AGREEMENT_WAITS, /* `waiter` is run when the caller may ask again */
    AGREEMENT_REFUSES,
};

/* False for every request to a healthy pool, and cheap. Otherwise ask agreement_judge. */
static inline bool agreement_may_object(struct router *router)
{
    return router->current->is_shared &&
           (router->current->has_conditions || !agreement_permits(router));
}

/* For a request that is about to go to `destination`. */
enum agreement_verdict agreement_judge(struct router *router, int listener,
                                       const struct request *request,
                                       const struct destination *destination, struct task *waiter);
/* The same for work that needs only the permit or, if it `is_held`, a commit too. */
enum agreement_verdict agreement_await(struct router *router, bool is_held, struct task *waiter);
/* Whether the key is held, since other members may treat it differently. */
bool agreement_holds(const struct router *router, int listener, struct slice key,
                     const struct destination *destination);

/* Whether this process may sweep, purge and refill now. */
bool agreement_lets_lead(struct router *router);
