#include "copies/pool_request.h"

#include "backend/backend.h"
#include "base/inlining.h"
#include "config/config.h"
#include "copies/agreement.h"
#include "copies/invalidation.h"
#include "copies/slow_request.h"
#include "protocol/reply.h"
#include "server/server.h"

static enum outcome outcome_of(const struct verb *verb, const struct reply *reply)
{
    if (!reply)
        return OUTCOME_FAILED;
    if (verb->hits & REPLY_BIT(reply->kind))
        return OUTCOME_HIT;
    if (verb->misses & REPLY_BIT(reply->kind))
        return OUTCOME_MISS;
    return reply_is_error(reply) ? OUTCOME_ERROR : OUTCOME_OTHER;
}

static inline void count_at(struct server_stats *server, const struct verb *verb,
                            enum outcome outcome, uint64_t duration)
{
    counter_add(verb->fetches_value ? &server->reads[outcome] : &server->others[outcome], 1);
    if (outcome != OUTCOME_FAILED)
        latencies_add(&server->latencies, duration);
}

static ALWAYS_INLINE void count(const struct pool_request *request, const struct reply *reply)
{
    const struct verb *verb = request->call.verb;
    enum outcome outcome = outcome_of(verb, reply);
    uint64_t duration = (uint64_t)(loop_now(request->loop) - request->started);
    struct pool_stats *pool = request->pool_stats;
    if (pool)
        counter_add(&pool->keys[verb->id][outcome], 1);
    if (pool && reply)
        latencies_add(&pool->latencies, duration);
    if (request->server_stats)
        count_at(request->server_stats, verb, outcome, duration);
    if (request->part_stats)
        count_at(request->part_stats, verb, outcome, duration);
}

static void finish(struct call *call, const struct reply *reply)
{
    struct pool_request *request = CONTAINER_OF(call, struct pool_request, call);
    if (request->pool_stats || request->server_stats)
        count(request, reply);
    request->on_reply(request, reply);
}

void pool_request_init(struct pool_request *pool_request, struct loop *loop,
                       const struct verb *verb, struct slice key, const void *caller,
                       struct pool_stats *stats)
{
    pool_request->call.finish = finish;
    pool_request->call.key = key;
    pool_request->call.verb = verb;
    pool_request->call.caller = caller;
    pool_request->pool_stats = stats;
    pool_request->server_stats = pool_request->part_stats = NULL;
    pool_request->loop = loop;
    pool_request->started = loop_now(loop);
    pool_request->held = 0;
}

static int64_t timeout_of(const struct router *router, const struct pool_target *target)
{
    return router->current->config->pools[target->destination.pool].timeout;
}

static inline enum pool_readiness ask_backend(struct pool_target *target, struct router *router,
                                              const struct request *request, struct task *waiter)
{
    target->is_refused = false;
    struct backend *backend = target->backend = router_backend(router, target->destination.home);
    if (!backend)
        return POOL_READY;
    if (request->verb->needs && !backend_takes(backend, request))
        return POOL_UNSUPPORTED;
    if (backend_may_hold_back(backend, request) &&
        backend_holds_back(backend, request, timeout_of(router, target), waiter))
        return POOL_WAIT;
    return POOL_READY;
}

ALWAYS_INLINE enum pool_readiness pool_target_find(struct pool_target *target,
                                                   struct router *router, int listener, int pool,
                                                   const struct request *request,
                                                   struct task *waiter)
{
    target->listener = listener;
    if (!router_find(router, listener, pool, request, waiter, &target->destination))
        return POOL_WAIT;
    enum agreement_verdict verdict =
        agreement_may_object(router)
            ? agreement_judge(router, listener, request, &target->destination, waiter)
            : AGREEMENT_ALLOWS;
    if (verdict == AGREEMENT_ALLOWS)
        return ask_backend(target, router, request, waiter);
    target->backend = NULL;
    target->is_refused = true;
    return verdict == AGREEMENT_WAITS ? POOL_WAIT : POOL_READY;
}

enum pool_readiness pool_target_recall(struct pool_target *target, struct router *router,
                                       int listener, unsigned pool, int home,
                                       const struct request *request, struct task *waiter)
{
    target->listener = listener;
    destination_init(&target->destination, pool, home);
    return ask_backend(target, router, request, waiter);
}

/* A key whose owner is out, with no stand-in, is counted as a failure of that owner. */
static ALWAYS_INLINE void choose_stats(struct pool_request *request, const struct router *router,
                                       const struct pool_target *target)
{
    const struct snapshot *snapshot = router->current;
    const struct destination *destination = &target->destination;
    request->pool_stats = &snapshot->pool_stats[destination->pool][router->number];
    if (destination->is_guest)
        counter_add(&request->pool_stats->failovers, 1);
    if (target->backend)
        request->server_stats = target->backend->stats;
    else if (destination->owner != SERVER_MAP_NO_ENDPOINT)
        request->server_stats =
            &snapshot->endpoints[destination->owner].server->stats[router->number];
}

__attribute__((noinline)) static void choose_part(struct pool_request *request,
                                                  const struct router *router,
                                                  const struct pool_target *target)
{
    const struct destination *destination = &target->destination;
    struct server_stats *part =
        snapshot_part(router->current, target->backend ? destination->home : destination->owner,
                      destination->pool);
    request->part_stats = part && request->server_stats ? &part[router->number] : NULL;
}

ALWAYS_INLINE bool pool_request_send(struct pool_request *pool_request, struct router *router,
                                     const struct pool_target *target,
                                     const struct request *request, int64_t patient_since)
{
    const struct destination *destination = &target->destination;
    struct backend *backend = target->backend;
    struct call *call = &pool_request->call;
    call->effect = effect_of(request);
    call->pool = destination->pool;
    if (pool_request->pool_stats)
        choose_stats(pool_request, router, target);
    if (router->current->parts)
        choose_part(pool_request, router, target);
    if (target->is_refused && call->effect == EFFECT_OVERWRITE)
        invalidation_key_is_unknown(router->current, destination, call->key);
    if (target->is_refused || (backend && backend->timed_out_at > patient_since))
        return false;
    if (!slow_request_is_needed(router, destination, call))
        return backend && backend_submit(backend, call, request, timeout_of(router, target));
    /* Slow requests that can only fail would pile up behind one another. */
    if (backend && destination->other_count == 0 && !key_queues_have(&router->queues, call) &&
        backend_refuses(backend, call))
        return false;
    pool_request->held = slow_request_start(router, target->listener, destination, call, request);
    return pool_request->held > 0;
}
