#include "copies/router.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "backend/backend.h"
#include "base/alloc.h"
#include "base/inlining.h"
#include "base/log.h"
#include "config/config.h"
#include "copies/invalidation.h"
#include "server/server.h"

#define STRIKES_MAX 3

void router_init(struct router *router, struct loop *loop, struct mailbox *mailbox,
                 struct router_group *group, unsigned number)
{
    *router = (struct router){.loop = loop, .number = number, .group = group, .mailbox = mailbox};
    list_init(&router->waiters);
    list_init(&router->work);
    key_queues_init(&router->queues, loop);
}

/* A live request is never the probe: after a timeout or a refusal, the backend waits for one. */
static void on_fault(struct backend *backend, enum fault fault, const char *reason)
{
    struct router *router = backend->context;
    struct server *server = backend->server;
    if (!server->is_failing)
        server->failing_since = loop_now(router->loop);
    if (!atomic_exchange(&server->is_failing, true))
        LOG_LIMITED(LOG_WARNING, "server %s failed: %s", server->name, reason);
    if (fault == FAULT_TIMEOUT || fault == FAULT_REFUSED)
        backend->failed_at = loop_now(router->loop);

    unsigned complaint = fault == FAULT_LOCAL ? COMPLAINT_LOCAL : COMPLAINT_FAILED;
    if (fault != FAULT_LOCAL && ++backend->strikes >= STRIKES_MAX)
        complaint |= COMPLAINT_KEEPS_FAILING;
    if (atomic_fetch_or(&server->complaints, complaint) == 0)
        router->group->report(router, ROUTER_COMPLAINT);
}

static void link_server(struct router *router, struct router_link *link,
                        const struct endpoint *endpoint)
{
    if (!link->backend) {
        link->backend = backend_new(router->loop, endpoint->server, router->number);
        link->backend->value_max = router->current->config->limits.value;
        link->backend->on_unanswered = invalidation_call_ended;
        link->backend->on_fault = on_fault;
        link->backend->context = router;
        link->backend->permit =
            router->current->is_shared ? &router->group->agreement.permit : NULL;
        link->backend->serves_clients = router->serves_clients;
    }
    backend_set_tls(link->backend, endpoint->tls);
    backend_set_login(link->backend, endpoint->login);
}

static void unlink_server(struct router_link *link)
{
    struct backend *backend = link->backend;
    link->backend = NULL;
    backend_free(backend);
}

void router_fini(struct router *router)
{
    router->is_ending = true;
    for (size_t i = 0; i < router->link_count; i++)
        unlink_server(&router->links[i]);
    while (!list_is_empty(&router->work)) {
        struct router_work *work = CONTAINER_OF(router->work.next, struct router_work, link);
        work->abandon(work);
    }
    key_queues_fini(&router->queues);
    free(router->links);
    free(router->draining);
}

static void begin_draining(struct router_link *link, const struct snapshot *snapshot)
{
    link->earlier_ops = link->ops;
    link->ops = 0;
    if (link->backend) {
        backend_mark(link->backend);
        link->backend->value_max = snapshot->config->limits.value;
    }
}

/* The whole cluster would wait for these calls to time out. */
static void give_up_calls(struct router *router)
{
    const struct snapshot *previous = router->previous;
    for (size_t i = 0; previous && previous->is_shared && i < previous->endpoint_count; i++) {
        const struct endpoint *before = &previous->endpoints[i];
        const struct endpoint *after = &router->current->endpoints[i];
        if (before->server && !before->is_out && !before->is_down &&
            (after->is_out || after->is_down))
            backend_give_up(router->links[i].backend);
    }
}

void router_install(struct router *router, struct snapshot *snapshot)
{
    assert(!router->previous);
    router->previous = router->current;
    router->current = snapshot;

    free(router->draining);
    router->draining = must_calloc(router->link_count, sizeof *router->draining);
    router->draining_count = router->link_count;
    router->owes_drained = true;
    begin_draining(&router->homeless, snapshot);
    for (size_t i = 0; i < router->link_count; i++) {
        router->draining[i] = (int)i;
        begin_draining(&router->links[i], snapshot);
    }
    while (router->link_count < snapshot->endpoint_count)
        router->links = must_grow(router->links, router->link_count++, sizeof *router->links);
    for (size_t i = 0; i < router->link_count; i++) {
        if (snapshot->endpoints[i].server)
            link_server(router, &router->links[i], &snapshot->endpoints[i]);
    }
    give_up_calls(router);
    router_wake(router);
    router->group->report(router, ROUTER_INSTALLED);
}

void router_review(struct router *router)
{
    bool was_last = false;
    size_t kept = 0;
    for (size_t i = 0; i < router->draining_count; i++) {
        int endpoint = router->draining[i];
        const struct router_link *link = &router->links[endpoint];
        if (link->earlier_ops > 0 || (link->backend && backend_owes_marked(link->backend)))
            router->draining[kept++] = endpoint;
        else if (atomic_fetch_sub(&router->current->endpoints[endpoint].undrained, 1) == 1)
            was_last = true;
    }
    router->draining_count = kept;
    if (was_last)
        router->group->wake_all(router->group);
    router->owes_drained = kept > 0 || router->homeless.earlier_ops > 0;
    if (!router->owes_drained)
        router->group->report(router, ROUTER_DRAINED);
}

void router_count_op(struct router *router, const struct snapshot *snapshot, int home, int change)
{
    struct router_link *link =
        home == SERVER_MAP_NO_ENDPOINT ? &router->homeless : &router->links[home];
    *(snapshot == router->current ? &link->ops : &link->earlier_ops) += (unsigned)change;
}

void router_wake(struct router *router)
{
    list_take_all(&router->loop->tasks[PHASE_CLIENTS], &router->waiters);
}

void router_settle(struct router *router)
{
    for (size_t i = 0; i < router->link_count; i++) {
        if (!router->current->endpoints[i].server)
            unlink_server(&router->links[i]);
    }
    router->previous = NULL;
    router_wake(router);
    router->group->report(router, ROUTER_SETTLED);
}

struct backend *router_backend(struct router *router, int endpoint)
{
    return endpoint == SERVER_MAP_NO_ENDPOINT ? NULL : router->links[endpoint].backend;
}

__attribute__((noinline)) static bool
may_be_in_flight_elsewhere(const struct router *router, int listener, struct slice key,
                           const struct destination *destination)
{
    struct destination before;
    return destination_find_earlier(&before, router->previous, router->current, listener,
                                    destination->pool, key) &&
           before.home != SERVER_MAP_NO_ENDPOINT && !destination_equal(&before, destination) &&
           atomic_load(&router->current->endpoints[before.home].undrained) > 0;
}

/* A request waits only if the server may hold old items, or may not understand it. */
__attribute__((noinline)) static bool awaits_first_probe(const struct snapshot *snapshot,
                                                         const struct destination *destination,
                                                         const struct request *request)
{
    bool has_one = false;
    if (destination->home != SERVER_MAP_NO_ENDPOINT &&
        snapshot->endpoints[destination->home].is_pending)
        has_one = snapshot->endpoints[destination->home].has_joined ||
                  snapshot->handover_count > 0 || request->verb->needs ||
                  dialect_can_be_misread(request);
    /* A pending server may turn out to be the new address of one that has been removed. */
    for (unsigned i = 0; i < destination->other_count; i++) {
        const struct endpoint *other = &snapshot->endpoints[destination->others[i].endpoint];
        has_one |= other->is_pending || other->is_removed;
    }
    return has_one;
}

ALWAYS_INLINE bool router_find(struct router *router, int listener, int pool,
                               const struct request *request, struct task *waiter,
                               struct destination *destination)
{
    struct slice key = request->key;
    destination_find(destination, router->current, listener, pool, key);
    if ((router->previous && may_be_in_flight_elsewhere(router, listener, key, destination)) ||
        (router->current->has_pending &&
         awaits_first_probe(router->current, destination, request))) {
        list_append(&router->waiters, &waiter->link);
        return false;
    }
    return true;
}

bool router_is_settled(struct router *router, struct task *waiter)
{
    bool is_settled = !router->previous && !router->current->has_pending;
    if (!is_settled)
        list_append(&router->waiters, &waiter->link);
    return is_settled;
}
