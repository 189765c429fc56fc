#include "proxy/router.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "config/config.h"
#include "proxy/backend.h"
#include "proxy/crew.h"
#include "proxy/flush.h"
#include "route/server.h"

#define STRIKES_MAX 3

void router_init(struct router *router, struct loop *loop, struct mailbox *mailbox,
                 struct crew *crew, unsigned number)
{
    *router = (struct router){
        .loop = loop, .number = number, .crew = crew, .mailbox = mailbox, .locks = crew->locks};
    list_init(&router->waiters);
    list_init(&router->flushes);
    errands_init(&router->errands);
}

/* A live request is never the probe: after a timeout or a refusal, the backend waits for one. */
static void on_fault(struct backend *backend, enum fault fault, const char *reason)
{
    struct router *router = backend->context;
    struct server *server = backend->server;
    if (!atomic_exchange(&server->is_failing, true))
        LOG_LIMITED(LOG_WARNING, "server %s failed: %s", server->name, reason);
    if (fault == FAULT_TIMEOUT || fault == FAULT_REFUSED)
        backend->failed_at = loop_now(router->loop);

    unsigned complaint = fault == FAULT_LOCAL ? COMPLAINT_LOCAL : COMPLAINT_FAILED;
    if (fault != FAULT_LOCAL && ++backend->strikes >= STRIKES_MAX)
        complaint |= COMPLAINT_KEEPS_FAILING;
    if (atomic_fetch_or(&server->complaints, complaint) == 0)
        crew_report(router, CREW_COMPLAINT);
}

/* A backend is made here and not at its first request, which could not be refused for memory. */
static void link_server(struct router *router, struct router_link *link,
                        const struct endpoint *endpoint)
{
    if (!link->backend) {
        link->backend = backend_new(router->loop, endpoint->server, router->number);
        link->backend->value_max = router->current->config->limits.value;
        link->backend->on_fault = on_fault;
        link->backend->context = router;
    }
    backend_set_tls(link->backend, endpoint->tls);
}

static void unlink_server(struct router_link *link)
{
    struct backend *backend = link->backend;
    link->backend = NULL;
    backend_free(backend);
}

void router_fini(struct router *router)
{
    for (size_t i = 0; i < router->link_count; i++)
        unlink_server(&router->links[i]);
    errands_fini(&router->errands);
    flush_abandon(router);
    free(router->links);
    free(router->draining);
}

static void begin_draining(struct router_link *link, const struct routing *routing)
{
    link->earlier_errands = link->errands;
    link->errands = 0;
    if (link->backend) {
        backend_mark(link->backend);
        link->backend->value_max = routing->config->limits.value;
    }
}

void router_install(struct router *router, struct routing *routing)
{
    assert(!router->previous);
    router->previous = router->current;
    router->current = routing;

    free(router->draining);
    router->draining = must_calloc(router->link_count, sizeof *router->draining);
    router->draining_count = router->link_count;
    router->owes_drained = true;
    begin_draining(&router->homeless, routing);
    for (size_t i = 0; i < router->link_count; i++) {
        router->draining[i] = (int)i;
        begin_draining(&router->links[i], routing);
    }
    while (router->link_count < routing->endpoint_count)
        router->links = must_grow(router->links, router->link_count++, sizeof *router->links);
    for (size_t i = 0; i < router->link_count; i++) {
        if (routing->endpoints[i].server)
            link_server(router, &router->links[i], &routing->endpoints[i]);
    }
    router_wake(router);
    crew_report(router, CREW_INSTALLED);
}

void router_review(struct router *router)
{
    bool was_last = false;
    size_t kept = 0;
    for (size_t i = 0; i < router->draining_count; i++) {
        int endpoint = router->draining[i];
        const struct router_link *link = &router->links[endpoint];
        if (link->earlier_errands > 0 || (link->backend && backend_owes_marked(link->backend)))
            router->draining[kept++] = endpoint;
        else if (atomic_fetch_sub(&router->current->endpoints[endpoint].undrained, 1) == 1)
            was_last = true;
    }
    router->draining_count = kept;
    if (was_last)
        crew_nudge(router->crew);
    router->owes_drained = kept > 0 || router->homeless.earlier_errands > 0;
    if (!router->owes_drained)
        crew_report(router, CREW_DRAINED);
}

void router_count_errand(struct router *router, const struct routing *routing, int home, int change)
{
    struct router_link *link = home == VIEW_NO_ENDPOINT ? &router->homeless : &router->links[home];
    *(routing == router->current ? &link->errands : &link->earlier_errands) += (unsigned)change;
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
    crew_report(router, CREW_SETTLED);
}

struct backend *router_backend(struct router *router, int endpoint)
{
    return endpoint == VIEW_NO_ENDPOINT ? NULL : router->links[endpoint].backend;
}

__attribute__((noinline)) static bool
may_be_in_flight_elsewhere(const struct router *router, int listener, struct slice key,
                           const struct destination *destination)
{
    int pool =
        view_earlier_listener_pool(&router->previous->view, &router->current->view, listener);
    if (pool == VIEW_POOL_GONE)
        return false;
    struct destination before;
    destination_find(&before, router->previous, listener, pool, key);
    return before.home != VIEW_NO_ENDPOINT && !destination_equal(&before, destination) &&
           atomic_load(&router->current->endpoints[before.home].undrained) > 0;
}

/* Any server takes most requests, and one that is adopted with its pool has no old items. */
__attribute__((noinline)) static bool awaits_first_probe(const struct routing *routing,
                                                         const struct destination *destination,
                                                         const struct request *request)
{
    bool has_one = false;
    if (destination->home != VIEW_NO_ENDPOINT && routing->endpoints[destination->home].is_pending)
        has_one = routing->endpoints[destination->home].has_joined || routing->era_count > 0 ||
                  request->verb->needs || dialect_can_be_misread(request);
    /* A pending server may turn out to be the new address of one that has been removed. */
    for (unsigned i = 0; i < destination->other_count; i++) {
        const struct endpoint *other = &routing->endpoints[destination->others[i].endpoint];
        has_one |= other->is_pending || other->is_removed;
    }
    return has_one;
}

enum router_answer router_find(struct router *router, int listener, const struct request *request,
                               struct task *waiter, struct destination *destination)
{
    struct slice key = request->key;
    int pool = view_listener_pool(&router->current->view, listener);
    if (pool == VIEW_POOL_GONE)
        return ROUTER_POOL_GONE;
    destination_find(destination, router->current, listener, pool, key);
    if ((router->previous && may_be_in_flight_elsewhere(router, listener, key, destination)) ||
        (router->current->has_pending &&
         awaits_first_probe(router->current, destination, request))) {
        list_append(&router->waiters, &waiter->link);
        return ROUTER_WAIT;
    }
    return ROUTER_FOUND;
}

bool router_is_settled(struct router *router, struct task *waiter)
{
    bool is_settled = !router->previous && !router->current->has_pending;
    if (!is_settled)
        list_append(&router->waiters, &waiter->link);
    return is_settled;
}
