#include "proxy/errand.h"

#include <xxhash.h>

#include "base/clock.h"
#include "config/config.h"
#include "proxy/backend.h"
#include "proxy/router.h"
#include "route/server.h"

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

void errands_init(struct errands *errands)
{
    list_init(&errands->all);
    for (size_t i = 0; i < ERRAND_BUCKETS; i++)
        list_init(&errands->last[i]);
}

void errands_fini(struct errands *errands)
{
    while (!list_is_empty(&errands->all))
        errand_end(CONTAINER_OF(errands->all.next, struct errand, among_all), NULL);
}

bool errands_have(struct errands *errands, const struct call *call)
{
    return !list_is_empty(&errands->all) && find_last(bucket_of(errands, call), call);
}

static void begin(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);
    errand->next_step(errand);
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
    } else {
        loop_defer(router->loop, PHASE_CLIENTS, &errand->task);
    }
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
    task_init(&errand->task, begin);
    router_count_errand(router, errand->routing, destination->home, 1);
    get_in_line(errand);
    return errand;
}

void errand_lock(struct errand *errand, errand_step *then)
{
    errand->next_step = then;
    if (key_locks_claim(errand->router->locks, &errand->claim, errand->owner->key))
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
    task_cancel(&errand->task);
    list_remove(&errand->among_last);
    list_remove(&errand->among_all);
    if (errand->follower)
        loop_defer(router->loop, PHASE_CLIENTS, &errand->follower->task);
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
    if (!server->has_journal)
        return JOURNAL_CLEAN;
    return journal_check(server->journal, errand->owner->key,
                         JOURNAL_POOL(errand->destination.pool), &errand->ticket);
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

const struct config_pool *errand_pool(const struct errand *errand)
{
    return &errand->routing->config->pools[errand->destination.pool];
}

struct pool_tally *errand_tally(const struct errand *errand)
{
    return &errand->routing->pool_tallies[errand->destination.pool][errand->router->number];
}
