#include "proxy/lease.h"

#include <xxhash.h>

#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/backend.h"
#include "proxy/router.h"
#include "route/server.h"

/* In seconds. It only matters if the holder dies, and nobody waits for a lease for longer than one
 * second. A server counts whole seconds, so it may end one early. */
#define LIFETIME 3

struct release {
    struct call call;
    struct heap *heap;
    char key[sizeof((struct lease *)0)->key];
};

/* All proxies take the servers in one order, so the first that two of them share decides. */
static uint64_t rank_of(const struct errand *errand, int endpoint)
{
    return errand->routing->endpoints[endpoint].server->cas_offset + 1;
}

/* The home or readable server whose rank comes next after `rank`, or VIEW_NO_ENDPOINT. */
static int next_server(const struct errand *errand, uint64_t rank)
{
    const struct destination *destination = &errand->destination;
    int next = rank_of(errand, destination->home) > rank ? destination->home : VIEW_NO_ENDPOINT;
    for (unsigned i = 0; i < destination->other_count; i++) {
        int endpoint = destination->others[i].endpoint;
        if (destination->others[i].is_readable && rank_of(errand, endpoint) > rank &&
            (next == VIEW_NO_ENDPOINT || rank_of(errand, endpoint) < rank_of(errand, next)))
            next = endpoint;
    }
    return next;
}

static void ask_next(struct lease *lease)
{
    struct errand *errand = lease->errand;
    struct request request;
    request_init(&request, &verbs[VERB_ADD], lease->call.key);
    request.value = SLICE("");
    request.exptime = LIFETIME;
    while ((lease->asked = next_server(errand, lease->reached)) != VIEW_NO_ENDPOINT) {
        struct backend *backend = router_backend(errand->router, lease->asked);
        if (backend &&
            backend_submit(backend, &lease->call, &request, errand_pool(errand)->timeout))
            return;
        lease->reached = rank_of(errand, lease->asked);
    }
    lease->then(errand, true);
}

static void on_added(struct call *call, const struct reply *reply)
{
    struct lease *lease = CONTAINER_OF(call, struct lease, call);
    if (reply && reply->kind == REPLY_NOT_STORED) {
        lease_release(lease);
        lease->then(lease->errand, false);
        return;
    }
    lease->reached = rank_of(lease->errand, lease->asked);
    ask_next(lease);
}

void lease_take(struct lease *lease, struct errand *errand,
                void (*then)(struct errand *errand, bool is_granted))
{
    struct slice key = errand->owner->key;
    *lease = (struct lease){.errand = errand, .then = then, .call.finish = on_added};
    char *end = put_slice(lease->key, SLICE(RESERVED_PREFIX "lease:"));
    lease->call.key = slice_between(lease->key, put_number(end, XXH3_64bits(key.data, key.size)));
    ask_next(lease);
}

static void on_released(struct call *call, const struct reply *reply)
{
    (void)reply;
    struct release *release = CONTAINER_OF(call, struct release, call);
    heap_put(release->heap, release, sizeof *release);
}

/* One that cannot be deleted runs out. */
static void release_at(const struct lease *lease, int endpoint)
{
    struct router *router = lease->errand->router;
    struct backend *backend = router_backend(router, endpoint);
    struct release *release = backend ? heap_get(&router->loop->heap, sizeof *release) : NULL;
    if (!release)
        return;
    *release = (struct release){.call.finish = on_released, .heap = &router->loop->heap};
    release->call.key = slice_between(release->key, put_slice(release->key, lease->call.key));
    struct request request;
    request_init_delete(&request, release->call.key);
    if (!backend_submit(backend, &release->call, &request, errand_pool(lease->errand)->timeout))
        on_released(&release->call, NULL);
}

void lease_release(struct lease *lease)
{
    for (uint64_t rank = 0; rank < lease->reached;) {
        int endpoint = next_server(lease->errand, rank);
        release_at(lease, endpoint);
        rank = rank_of(lease->errand, endpoint);
    }
    lease->reached = 0;
}
