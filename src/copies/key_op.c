#include "copies/key_op.h"

#include <event2/event.h>
#include <sys/param.h>

#include "backend/backend.h"
#include "base/clock.h"
#include "config/config.h"
#include "copies/invalidation.h"
#include "protocol/reply.h"
#include "protocol/reserved.h"
#include "server/server.h"

/* In place of the next state: the operation is waiting, or has ended. */
#define PAUSED (-1)
#define RETRY_PAUSE_MAX (16 * MILLISECOND)

static void run(struct key_op *op)
{
    for (int next; (next = op->machine->states[op->machine->state](op)) != PAUSED;)
        op->machine->state = next;
}

static int pause_until(struct key_op *op, int next)
{
    op->machine->state = next;
    return PAUSED;
}

static void on_turn(struct key_turn *turn)
{
    run(CONTAINER_OF(turn, struct key_op, turn));
}

static void on_reply(struct call *call, const struct reply *reply)
{
    struct key_op *op = CONTAINER_OF(call, struct key_op, call);
    op->reply = reply;
    run(op);
}

static void on_granted(struct claim *claim)
{
    struct key_op *op = CONTAINER_OF(claim, struct key_op, claim);
    op->has_lock = true;
    run(op);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    run(argument);
}

static void abandon(struct router_work *work)
{
    key_op_end(CONTAINER_OF(work, struct key_op, work), NULL);
}

struct key_op *key_op_new(struct router *router, struct call *parent,
                          const struct destination *destination, size_t size)
{
    struct key_op *op = heap_try_get(&router->loop->heap, size);
    if (!op)
        return NULL;
    memset(op, 0, offsetof(struct key_op, destination));
    op->router = router;
    op->snapshot = router->current;
    op->parent = parent;
    op->turn = (struct key_turn){.call = parent, .start = on_turn};
    op->began = loop_now(router->loop);
    op->call =
        (struct call){.finish = on_reply, .caller = parent->caller, .pool = destination->pool};
    op->claim = (struct claim){.mailbox = router->mailbox, .on_granted = on_granted};
    op->work.abandon = abandon;
    op->size = size;
    memcpy(&op->destination, destination,
           offsetof(struct destination, others) + destination->other_count * sizeof(struct other));
    return op;
}

void key_op_start(struct key_op *op, struct machine *machine, key_op_state *const *states)
{
    *machine = (struct machine){.states = states};
    op->machine = machine;
    list_append(&op->router->work, &op->work.link);
    router_count_op(op->router, op->snapshot, op->destination.home, 1);
    key_turn_join(&op->router->queues, &op->turn);
}

/* Actions */

int key_op_send(struct key_op *op, int endpoint, const struct request *request, int next)
{
    struct backend *backend = router_backend(op->router, endpoint);
    bool is_own = key_is_reserved(request->key);
    op->call.key = is_own ? request->key : op->parent->key;
    op->call.effect = is_own ? EFFECT_NONE : effect_of(request);
    op->reply = NULL;
    if (backend && backend_submit(backend, &op->call, request, key_op_pool(op)->timeout))
        return pause_until(op, next);
    return next;
}

int key_op_lock(struct key_op *op, int next)
{
    if (!op->has_lock && !key_locks_claim(op->router->group->locks, &op->claim, op->parent->key))
        return pause_until(op, next);
    op->has_lock = true;
    return next;
}

void key_op_unlock(struct key_op *op)
{
    if (op->has_lock)
        key_locks_release(op->router->group->locks, &op->claim);
    op->has_lock = false;
}

int key_op_await_turn(struct key_op *op, int next)
{
    op->turn.is_waiting = op->turn.ahead != NULL;
    return op->turn.is_waiting ? pause_until(op, next) : next;
}

int key_op_retry(struct key_op *op, int next, int too_late)
{
    const struct config_pool *pool = key_op_pool(op);
    int64_t now = loop_now(op->router->loop);
    key_op_state *state = op->machine->states[op->machine->state];
    if (op->waiting_in != state)
        op->first_retry = now;
    op->waiting_in = state;
    /* In a cluster, a write that is too late fails. */
    bool is_patient = op->snapshot->is_shared && op->parent->effect != EFFECT_NONE;
    int64_t patience = is_patient ? pool->timeout : MIN(pool->timeout / 2, SECOND);
    if (!key_op_has_peers(op) || now - op->first_retry > patience || key_op_is_late(op))
        return too_late;
    if (op->retries++ == 0)
        evtimer_assign(&op->timer, op->router->loop->base, on_timer, op);
    /* The clock's last digits keep two proxies from trying again in step. */
    loop_set_timer(&op->timer, now * 7919 % MIN(op->retries * MILLISECOND, RETRY_PAUSE_MAX));
    return pause_until(op, next);
}

int key_op_call(struct key_op *op, struct machine *machine, key_op_state *const *states, int next)
{
    op->machine->state = next;
    *machine = (struct machine){.states = states, .caller = op->machine};
    op->machine = machine;
    return 0;
}

int key_op_return(struct key_op *op)
{
    op->machine = op->machine->caller;
    return op->machine->state;
}

int key_op_end(struct key_op *op, const struct reply *reply)
{
    struct router *router = op->router;
    key_op_unlock(op);
    key_turn_leave(&router->queues, &op->turn);
    list_remove(&op->work.link);
    if (op->retries > 0)
        evtimer_del(&op->timer);
    router_count_op(router, op->snapshot, op->destination.home, -1);
    op->parent->finish(op->parent, reply);
    heap_put(&router->loop->heap, op, op->size);
    return PAUSED;
}

/* A delete cannot be taken back, so the address of a removed server is checked first. */

enum {
    IDENTIFY,
    IDENTIFIED,
    DELETED,
};

static int send_delete(struct key_op *op, int endpoint, int next)
{
    struct request request;
    request_init_delete(&request, op->parent->key);
    return key_op_send(op, endpoint, &request, next);
}

static int identify(struct key_op *op)
{
    struct request request;
    request_init(&request, &verbs[VERB_VERSION], SLICE(""));
    key_op_identify(op, op->deleting_at);
    return key_op_send(op, op->deleting_at, &request, IDENTIFIED);
}

static int identified(struct key_op *op)
{
    if (op->reply && key_op_trusts(op, op->deleting_at))
        return send_delete(op, op->deleting_at, DELETED);
    key_op_leave_copy(op, op->deleting_at);
    op->reply = NULL;
    return DELETED;
}

int key_op_delete(struct key_op *op, int endpoint, int next)
{
    static key_op_state *const states[] = {identify, identified, key_op_return};
    if (op->snapshot->endpoints[endpoint].is_listed || key_op_trusts(op, endpoint))
        return send_delete(op, endpoint, next);
    op->deleting_at = endpoint;
    return key_op_call(op, &op->deletion, states, next);
}

void key_op_identify(struct key_op *op, int endpoint)
{
    struct backend *backend = router_backend(op->router, endpoint);
    if (backend && op->snapshot->endpoints[endpoint].identity != 0)
        backend_identify(backend, key_op_pool(op)->timeout);
}

void key_op_leave_copy(const struct key_op *op, int endpoint)
{
    invalidation_copy_is_left(key_op_server(op, endpoint), op->parent->key, op->destination.pool);
}

void key_op_limit_lifetime(const struct key_op *op, struct request *request)
{
    int64_t longest = key_op_pool(op)->failover_ttl;
    if (op->destination.is_guest && longest != CONFIG_OFF)
        effect_limit_lifetime(request, (int32_t)(longest / SECOND));
}

void key_op_count(const struct key_op *op, enum old_copy_result result)
{
    struct pool_stats *stats = &op->snapshot->pool_stats[op->destination.pool][op->router->number];
    counter_add(&stats->old_copies[result], 1);
}

/* Questions */

bool key_op_has_hit(const struct key_op *op)
{
    return op->reply && (op->call.verb->hits & REPLY_BIT(op->reply->kind));
}

bool key_op_has_missed(const struct key_op *op)
{
    return op->reply && (op->call.verb->misses & REPLY_BIT(op->reply->kind));
}

bool key_op_has_failed(const struct key_op *op)
{
    return !op->reply || reply_is_error(op->reply);
}

enum journal_verdict key_op_check(struct key_op *op, int endpoint)
{
    const struct server *server = key_op_server(op, endpoint);
    enum journal_role role = destination_role(&op->destination, endpoint);
    op->finding.cutoff = 0;
    if (!(server->journal_roles & role))
        return JOURNAL_CLEAN;
    return journal_check(server->journal, op->parent->key, role, JOURNAL_POOL(op->destination.pool),
                         &op->finding);
}

bool key_op_has_read_old(const struct key_op *op)
{
    return reply_cas(op->reply) < op->finding.cutoff;
}

bool key_op_trusts(const struct key_op *op, int endpoint)
{
    uint64_t wanted = op->snapshot->endpoints[endpoint].identity;
    const struct backend *backend = router_backend(op->router, endpoint);
    return wanted == 0 || (backend && backend_identity(backend) == wanted);
}

bool key_op_has_peers(const struct key_op *op)
{
    return op->snapshot->is_shared || key_op_pool(op)->rollout > 0;
}

bool key_op_is_late(const struct key_op *op)
{
    /* The operation ahead may have spent one timeout on a server that has failed. */
    return loop_now(op->router->loop) - op->began > 2 * key_op_pool(op)->timeout;
}

struct server *key_op_server(const struct key_op *op, int endpoint)
{
    return op->snapshot->endpoints[endpoint].server;
}

const struct config_pool *key_op_pool(const struct key_op *op)
{
    return &op->snapshot->config->pools[op->destination.pool];
}
