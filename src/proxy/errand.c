#include "proxy/errand.h"

#include <event2/event.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/clock.h"
#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/backend.h"
#include "proxy/router.h"
#include "route/server.h"

#define RETRY_PAUSE_MAX (16 * MILLISECOND)

static struct list *bucket_of(struct errands *errands, const struct call *call)
{
    uint64_t hash = XXH3_64bits(call->key.data, call->key.size) + call_hash_caller(call);
    return &errands->last[hash % ERRAND_BUCKETS];
}

static struct errand *find_last(struct list *bucket, const struct call *call)
{
    LIST_EACH (link, bucket) {
        struct errand *errand = CONTAINER_OF(link, struct errand, among_last);
        if (errand->owner->caller == call->caller && slice_equal(errand->owner->key, call->key))
            return errand;
    }
    return NULL;
}

/* A whole line can start in one turn, and its requests then leave together. */
static void start_ready(struct task *task)
{
    struct errands *errands = CONTAINER_OF(task, struct errands, task);
    while (!list_is_empty(&errands->ready)) {
        struct errand *errand = CONTAINER_OF(errands->ready.next, struct errand, among_ready);
        list_remove(&errand->among_ready);
        errand->next_step(errand);
    }
}

static void make_ready(struct errand *errand)
{
    struct router *router = errand->router;
    errand->awaits_turn = false;
    list_append(&router->errands.ready, &errand->among_ready);
    loop_defer(router->loop, PHASE_CLIENTS, &router->errands.task);
}

void errands_init(struct errands *errands)
{
    list_init(&errands->ready);
    task_init(&errands->task, start_ready);
    list_init(&errands->all);
    for (size_t i = 0; i < ERRAND_BUCKETS; i++)
        list_init(&errands->last[i]);
}

void errands_fini(struct errands *errands)
{
    while (!list_is_empty(&errands->all))
        errand_end(CONTAINER_OF(errands->all.next, struct errand, among_all), NULL);
    task_cancel(&errands->task);
}

bool errands_have(struct errands *errands, const struct call *call)
{
    return !list_is_empty(&errands->all) && find_last(bucket_of(errands, call), call);
}

static void on_granted(struct claim *claim)
{
    struct errand *errand = CONTAINER_OF(claim, struct errand, claim);
    errand->has_lock = true;
    errand->next_step(errand);
}

static void finish_call(struct call *call, const struct reply *reply)
{
    struct errand *errand = CONTAINER_OF(call, struct errand, call);
    errand->handler(errand, reply);
}

static void get_in_line(struct errand *errand)
{
    struct router *router = errand->router;
    struct errand *last = NULL;
    list_append(&router->errands.all, &errand->among_all);
    list_init(&errand->among_last);
    if (errand->owner->caller) {
        struct list *bucket = bucket_of(&router->errands, errand->owner);
        last = find_last(bucket, errand->owner);
        list_append(bucket, &errand->among_last);
    }
    if (last) {
        list_remove(&last->among_last);
        last->follower = errand;
        errand->leader = last;
        errand->awaits_turn = true;
    } else {
        make_ready(errand);
    }
}

void errand_leave_line(struct errand *errand)
{
    struct errand *leader = errand->leader;
    struct errand *follower = errand->follower;
    errand->leader = errand->follower = NULL;
    list_remove(&errand->among_last);
    if (follower)
        follower->leader = leader;
    if (leader)
        leader->follower = follower;
    if (leader && !follower)
        list_append(bucket_of(&errand->router->errands, leader->owner), &leader->among_last);
    if (!leader && follower && follower->awaits_turn)
        make_ready(follower);
}

void errand_await_turn(struct errand *errand, errand_step *then)
{
    errand->next_step = then;
    errand->awaits_turn = errand->leader != NULL;
    if (!errand->awaits_turn)
        then(errand);
}

bool errand_is_late(const struct errand *errand)
{
    /* The errand ahead may have spent one timeout on a server that has failed. */
    return loop_now(errand->router->loop) - errand->began > 2 * errand_pool(errand)->timeout;
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct errand *errand = argument;
    errand->next_step(errand);
}

bool errand_retry(struct errand *errand, errand_step *then)
{
    const struct config_pool *pool = errand_pool(errand);
    int64_t now = loop_now(errand->router->loop);
    if (pool->rollout == 0)
        return false;
    if (errand->retries == 0) {
        errand->first_retry = now;
        evtimer_assign(&errand->timer, errand->router->loop->base, on_timer, errand);
    } else if (now - errand->first_retry > MIN(pool->timeout / 2, SECOND)) {
        return false;
    }
    /* The clock's last digits keep two proxies from trying again in step. */
    errand->retries++;
    int64_t longest = MIN(errand->retries * MILLISECOND, RETRY_PAUSE_MAX);
    errand->next_step = then;
    return loop_try_timer(&errand->timer, now * 7919 % longest);
}

struct errand *errand_new(struct router *router, struct call *owner,
                          const struct destination *destination, size_t size, errand_step *first)
{
    struct errand *errand = heap_get(&router->loop->heap, size);
    if (!errand)
        return NULL;
    memset(errand, 0, offsetof(struct errand, destination));
    errand->router = router;
    errand->routing = router->current;
    errand->owner = owner;
    errand->call = (struct call){.finish = finish_call,
                                 .key = owner->key,
                                 .caller = owner->caller,
                                 .pool = destination->pool};
    errand->next_step = first;
    errand->claim = (struct claim){.mailbox = router->mailbox, .on_granted = on_granted};
    errand->size = size;
    memcpy(&errand->destination, destination,
           offsetof(struct destination, others) + destination->other_count * sizeof(struct other));
    errand->began = loop_now(router->loop);
    list_init(&errand->among_ready);
    router_count_errand(router, errand->routing, destination->home, 1);
    get_in_line(errand);
    return errand;
}

void errand_lock(struct errand *errand, errand_step *then)
{
    errand->next_step = then;
    if (errand->has_lock ||
        key_locks_claim(errand->router->locks, &errand->claim, errand->owner->key))
        on_granted(&errand->claim);
}

void errand_unlock(struct errand *errand)
{
    if (errand->has_lock)
        key_locks_release(errand->router->locks, &errand->claim);
    errand->has_lock = false;
}

void errand_send(struct errand *errand, int endpoint, const struct request *request,
                 errand_handler *handler)
{
    struct backend *backend = router_backend(errand->router, endpoint);
    errand->handler = handler;
    errand->call.effect = effect_of(request);
    if (!backend || !backend_submit(backend, &errand->call, request, errand_pool(errand)->timeout))
        handler(errand, NULL);
}

void errand_identify(struct errand *errand, int endpoint)
{
    struct backend *backend = router_backend(errand->router, endpoint);
    if (backend && errand->routing->endpoints[endpoint].identity != 0)
        backend_identify(backend, errand_pool(errand)->timeout);
}

bool errand_trusts(const struct errand *errand, int endpoint)
{
    uint64_t wanted = errand->routing->endpoints[endpoint].identity;
    const struct backend *backend = router_backend(errand->router, endpoint);
    return wanted == 0 || (backend && backend_identity(backend) == wanted);
}

static void send_delete(struct errand *errand, int endpoint, errand_handler *handler)
{
    struct request request;
    request_init_delete(&request, errand->owner->key);
    errand_send(errand, endpoint, &request, handler);
}

static void on_identified(struct errand *errand, const struct reply *reply)
{
    if (reply && errand_trusts(errand, errand->deleting_at)) {
        send_delete(errand, errand->deleting_at, errand->on_deleted);
    } else {
        errand_condemn(errand, errand->deleting_at);
        errand->on_deleted(errand, NULL);
    }
}

void errand_delete(struct errand *errand, int endpoint, errand_handler *handler)
{
    if (errand->routing->endpoints[endpoint].is_listed || errand_trusts(errand, endpoint)) {
        send_delete(errand, endpoint, handler);
        return;
    }
    struct request request;
    request_init(&request, &verbs[VERB_VERSION], SLICE(""));
    errand->deleting_at = endpoint;
    errand->on_deleted = handler;
    errand_identify(errand, endpoint);
    errand_send(errand, endpoint, &request, on_identified);
}

void errand_end(struct errand *errand, const struct reply *reply)
{
    struct router *router = errand->router;
    errand_unlock(errand);
    errand_leave_line(errand);
    list_remove(&errand->among_ready);
    list_remove(&errand->among_all);
    if (errand->retries > 0)
        evtimer_del(&errand->timer);
    router_count_errand(router, errand->routing, errand->destination.home, -1);
    errand->owner->finish(errand->owner, reply);
    heap_put(&router->loop->heap, errand, errand->size);
}

struct journal *errand_journal(const struct errand *errand, int endpoint)
{
    return errand->routing->endpoints[endpoint].server->journal;
}

enum journal_verdict errand_check(struct errand *errand, int endpoint)
{
    const struct server *server = errand->routing->endpoints[endpoint].server;
    enum journal_role role = destination_role(&errand->destination, endpoint);
    errand->finding.cutoff = 0;
    if (!(server->journal_roles & role))
        return JOURNAL_CLEAN;
    return journal_check(server->journal, errand->owner->key, role,
                         JOURNAL_POOL(errand->destination.pool), &errand->finding);
}

bool errand_finds_old(const struct errand *errand, const struct reply *item)
{
    return reply_cas(item) < errand->finding.cutoff;
}

void errand_condemn(const struct errand *errand, int endpoint)
{
    journal_mark(errand_journal(errand, endpoint), errand->owner->key, errand->destination.pool);
}

void errand_limit_lifetime(const struct errand *errand, struct request *request)
{
    int64_t longest = errand_pool(errand)->failover_ttl;
    if (errand->destination.is_guest && longest != CONFIG_OFF)
        effect_limit_lifetime(request, (int32_t)(longest / SECOND));
}

bool errand_is_hit(const struct errand *errand, const struct reply *reply)
{
    return reply && (errand->call.verb->hits & REPLY_BIT(reply->kind));
}

bool errand_is_miss(const struct errand *errand, const struct reply *reply)
{
    return reply && (errand->call.verb->misses & REPLY_BIT(reply->kind));
}

const struct config_pool *errand_pool(const struct errand *errand)
{
    return &errand->routing->config->pools[errand->destination.pool];
}

struct pool_tally *errand_tally(const struct errand *errand)
{
    return &errand->routing->pool_tallies[errand->destination.pool][errand->router->number];
}
