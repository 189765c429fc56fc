#include "proxy/forward.h"

#include "config/config.h"
#include "protocol/dialect.h"
#include "protocol/reply.h"
#include "protocol/request.h"
#include "protocol/reserved.h"
#include "proxy/backend.h"
#include "proxy/client.h"
#include "proxy/flush.h"
#include "proxy/visit.h"
#include "proxy/worker.h"
#include "route/layout.h"
#include "route/routing.h"
#include "route/server.h"

/* A smaller value is sent however long its server's backlog is. The window bounds those. */
#define VALUE_SMALL 1024

#define ERROR_RESERVED "CLIENT_ERROR this key is reserved by mcring\r\n"

/* Returns false if the request fails at once. */
static bool submit(struct client *client, struct slot *slot, const struct request *request,
                   const struct destination *destination, struct backend *backend)
{
    struct router *router = &client->worker->router;
    slot->call.effect = effect_of(request);
    slot->call.pool = destination->pool;
    slot->pool_tally = &router->current->pool_tallies[destination->pool][router->number];
    if (destination->is_guest)
        counter_add(&slot->pool_tally->failovers, 1);
    if (backend) {
        slot->server_tally = backend->tally;
        /* However many windows a get takes, it waits for a failed server only once. */
        if (request->verb->syntax == SYNTAX_KEYS &&
            backend->timed_out_at > client->dispatch.get_started)
            return false;
    } else if (destination->owner != VIEW_NO_ENDPOINT) {
        /* Its owner is out with no stand-in, and is the one to be charged with the failure. */
        slot->server_tally =
            &router->current->endpoints[destination->owner].server->tallies[router->number];
    }
    if (visit_is_needed(router, destination, &slot->call)) {
        /* Errands that can only fail would pile up behind one another. */
        if (backend && destination->other_count == 0 &&
            !errands_have(&router->errands, &slot->call) && backend_refuses(backend, &slot->call))
            return false;
        reply_queue_charge(
            slot, visit_start(router, client->listener, destination, &slot->call, request));
        return slot->copied > 0;
    }
    return backend && backend_submit(backend, &slot->call, request,
                                     router->current->config->pools[destination->pool].timeout);
}

/* Answers a request that no server is to see. A read of mcring's own item misses. */
__attribute__((noinline)) static void refuse(struct client *client, struct slot *slot,
                                             const struct request *request)
{
    static const struct reply end = {.kind = REPLY_END};
    bool is_reserved = key_is_reserved(request->key);
    bool is_read = request->verb->misses & (REPLY_BIT(REPLY_END) | REPLY_BIT(REPLY_EN));
    if (request->verb->syntax == SYNTAX_KEYS && !request->echo.is_binary) {
        client->dispatch.is_get_refused |= !is_reserved;
        slot->is_get_refused = client->dispatch.is_get_refused;
        slot->call.finish(&slot->call, &end);
        return;
    }
    if (!request->noreply && !(is_reserved && is_read))
        slot->verdict = is_reserved ? ERROR_RESERVED : ERROR_UNSUPPORTED;
    slot->call.finish(&slot->call, NULL);
}

/* Whether the request has to wait for its server. */
static bool is_held_back(struct client *client, const struct request *request,
                         const struct destination *destination, struct backend *backend)
{
    const struct config *config = client->worker->router.current->config;
    return (backend_may_greet(backend, request) &&
            backend_awaits_greeting(backend, request, &client->resume,
                                    config->pools[destination->pool].timeout)) ||
           (request->value.size > VALUE_SMALL && backend_holds_back(backend, &client->resume));
}

enum step forward_key(struct client *client, const struct request *request, bool ends_get,
                      const char *verdict)
{
    struct router *router = &client->worker->router;
    bool is_fetch = request->verb->fetches_value;
    if (!reply_queue_admits(&client->replies, is_fetch))
        return STEP_HELD;
    struct destination destination;
    enum router_answer answer =
        router_find(router, client->listener, request, &client->resume, &destination);
    if (answer == ROUTER_WAIT)
        return STEP_HELD;
    struct backend *backend = NULL;
    if (answer == ROUTER_FOUND) {
        backend = router_backend(router, destination.home);
        /* Any request for a key that is being handed over may have to fetch it. */
        if (destination.readable_count > 0 && !reply_queue_admits(&client->replies, true))
            return STEP_HELD;
        is_fetch |= destination.readable_count > 0;
    }
    if (backend && is_held_back(client, request, &destination, backend))
        return STEP_HELD;

    struct slot *slot = reply_queue_reserve(&client->replies, request, is_fetch);
    if (!slot)
        return STEP_ENDED;
    slot->ends_get = ends_get;
    slot->is_get_refused = client->dispatch.is_get_refused;
    slot->verdict = verdict;
    if (key_is_reserved(request->key) ||
        (request->verb->needs && backend && !backend_takes(backend, request)))
        refuse(client, slot, request);
    else if (answer != ROUTER_FOUND || !submit(client, slot, request, &destination, backend))
        slot->call.finish(&slot->call, NULL);
    return STEP_DONE;
}

void forward_expect(const struct client *client, struct slice key)
{
    const struct view *view = &client->worker->router.current->view;
    int pool = view_listener_pool(view, client->listener);
    if (pool != VIEW_POOL_GONE)
        layout_prefetch(view->layout, pool, key);
}

enum step forward_flush(struct client *client, const struct request *request)
{
    struct router *router = &client->worker->router;
    if (client->replies.first || !reply_queue_admits(&client->replies, false) ||
        !router_is_settled(router, &client->resume))
        return STEP_HELD;
    struct slot *slot = reply_queue_reserve(&client->replies, request, false);
    if (!slot)
        return STEP_ENDED;
    client->dispatch.is_flushing = true;
    flush_start(router, client->listener, request, slot);
    return STEP_DONE;
}
