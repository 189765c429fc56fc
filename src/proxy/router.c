#include "proxy/router.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "net/loop.h"
#include "proxy/backend.h"
#include "route/routing.h"
#include "route/tally.h"

void router_init(struct router *router, struct loop *loop, unsigned worker)
{
    *router = (struct router){.loop = loop, .worker = worker};
    list_init(&router->waiters);
}

void router_fini(struct router *router)
{
    for (size_t i = 0; i < router->link_count; i++)
        backend_free(router->links[i].backend);
    free(router->links);
    free(router->draining);
}

void router_install(struct router *router, struct routing *routing)
{
    assert(!router->previous);
    router->previous = router->current;
    router->current = routing;

    free(router->draining);
    router->draining = must_calloc(router->link_count, sizeof *router->draining);
    router->draining_count = router->link_count;
    for (size_t i = 0; i < router->link_count; i++) {
        struct router_link *link = &router->links[i];
        router->draining[i] = (int)i;
        if (link->backend) {
            link->mark = backend_mark(link->backend);
            backend_limit_values(link->backend, routing->config->limits.value);
        }
    }
    while (router->link_count < routing->endpoint_count)
        router->links = must_grow(router->links, router->link_count++, sizeof *router->links);
}

bool router_review(struct router *router)
{
    bool was_last = false;
    size_t kept = 0;
    for (size_t i = 0; i < router->draining_count; i++) {
        int endpoint = router->draining[i];
        const struct router_link *link = &router->links[endpoint];
        if (link->backend && backend_owes_before(link->backend, link->mark))
            router->draining[kept++] = endpoint;
        else if (atomic_fetch_sub(&router->current->endpoints[endpoint].undrained, 1) == 1)
            was_last = true;
    }
    router->draining_count = kept;
    return was_last;
}

void router_wake(struct router *router)
{
    list_take_all(&router->loop->tasks[PHASE_CLIENTS], &router->waiters);
}

void router_settle(struct router *router)
{
    for (size_t i = 0; i < router->link_count; i++) {
        if (!router->current->endpoints[i].server) {
            backend_free(router->links[i].backend);
            router->links[i] = (struct router_link){0};
        }
    }
    router->previous = NULL;
    router_wake(router);
}

struct backend *router_backend(struct router *router, int endpoint)
{
    if (endpoint == ROUTING_NO_ENDPOINT)
        return NULL;
    struct router_link *link = &router->links[endpoint];
    if (!link->backend) {
        link->backend =
            backend_new(router->loop, router->current->endpoints[endpoint].server, router->worker);
        backend_limit_values(link->backend, router->current->config->limits.value);
    }
    return link->backend;
}

/* A listener that is new is taken to have served the same pool before. */
static int previous_pool(const struct router *router, int listener)
{
    int pool = routing_listener_pool(router->previous, listener);
    if (pool != ROUTING_POOL_GONE)
        return pool;
    const struct config *before = router->previous->config;
    pool = routing_listener_pool(router->current, listener);
    if (pool == CONFIG_NO_POOL)
        return before->default_pool != CONFIG_NO_POOL ? pool : ROUTING_POOL_GONE;
    pool = config_find_pool(before, router->current->config->pools[pool].name);
    return pool != CONFIG_NO_POOL ? pool : ROUTING_POOL_GONE;
}

static bool may_be_in_flight_elsewhere(const struct router *router, int listener, struct slice key,
                                       int endpoint)
{
    int pool = previous_pool(router, listener);
    if (pool == ROUTING_POOL_GONE)
        return false;
    int before = routing_locate(router->previous, pool, key).endpoint;
    return before != endpoint && before != ROUTING_NO_ENDPOINT &&
           atomic_load(&router->current->endpoints[before].undrained) > 0;
}

bool router_find(struct router *router, int listener, struct slice key, struct task *waiter,
                 struct target *target)
{
    const struct routing *routing = router->current;
    int pool = routing_listener_pool(routing, listener);
    if (pool == ROUTING_POOL_GONE) {
        *target = (struct target){0};
        return true;
    }
    struct destination destination = routing_locate(routing, pool, key);
    if (router->previous &&
        may_be_in_flight_elsewhere(router, listener, key, destination.endpoint)) {
        list_append(&router->waiters, &waiter->link);
        return false;
    }
    target->backend = router_backend(router, destination.endpoint);
    target->tally = &routing->pool_tallies[destination.pool][router->worker];
    target->timeout = routing->config->pools[destination.pool].timeout;
    return true;
}

bool router_is_settled(struct router *router, struct task *waiter)
{
    if (router->previous)
        list_append(&router->waiters, &waiter->link);
    return !router->previous;
}
