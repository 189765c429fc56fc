#include "copies/agreement.h"

#include "protocol/effect.h"

static bool is_changing(const struct snapshot *snapshot, int listener, struct slice key,
                        const struct destination *destination, struct destination *before)
{
    if (!destination_find_earlier(before, snapshot->agreed, snapshot, listener, destination->pool,
                                  key)) {
        before->home = SERVER_MAP_NO_ENDPOINT;
        return true;
    }
    int home = destination->home;
    return !destination_equal(before, destination) ||
           (home != SERVER_MAP_NO_ENDPOINT &&
            snapshot->agreed->endpoints[home].standing != snapshot->endpoints[home].standing);
}

bool agreement_holds(const struct router *router, int listener, struct slice key,
                     const struct destination *destination)
{
    struct destination before;
    return agreement_is_awaited(router) &&
           is_changing(router->current, listener, key, destination, &before);
}

enum agreement_verdict agreement_await(struct router *router, bool is_held, struct task *waiter)
{
    const struct agreement *agreement = &router->group->agreement;
    bool lacks_permit = !agreement_permits(router);
    if (!lacks_permit && !is_held)
        return AGREEMENT_ALLOWS;
    if ((lacks_permit && agreement->permit_is_overdue) || (is_held && agreement->commit_is_overdue))
        return AGREEMENT_REFUSES;
    list_append(&router->waiters, &waiter->link);
    return AGREEMENT_WAITS;
}

enum agreement_verdict agreement_judge(struct router *router, int listener,
                                       const struct request *request,
                                       const struct destination *destination, struct task *waiter)
{
    const struct snapshot *snapshot = router->current;
    if (destination->home == SERVER_MAP_NO_ENDPOINT)
        return AGREEMENT_ALLOWS;
    if (snapshot->endpoints[destination->home].is_down)
        return AGREEMENT_REFUSES;
    struct destination before;
    bool is_held = agreement_is_awaited(router) &&
                   is_changing(snapshot, listener, request->key, destination, &before);
    /* A stand-in would miss anyway. */
    if (is_held && destination->is_guest && destination->readable_count == 0 &&
        before.home != destination->home && !effect_is_write(effect_of(request)))
        return AGREEMENT_REFUSES;
    return agreement_await(router, is_held, waiter);
}

bool agreement_lets_lead(struct router *router)
{
    return router->group->agreement.leads && agreement_permits(router) &&
           !agreement_is_awaited(router);
}
