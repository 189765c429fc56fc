#include "proxy/flush.h"

#include "config/config.h"
#include "net/loop.h"
#include "protocol/reply.h"
#include "protocol/request.h"
#include "proxy/backend.h"
#include "proxy/reply_queue.h"
#include "proxy/router.h"
#include "route/routing.h"

#define ERROR_PARTIAL "SERVER_ERROR not every server was flushed\r\n"

struct flush {
    struct heap *heap;
    size_t size;
    struct slot *slot;
    size_t pending;
    bool has_failed;
    struct flush_part {
        struct call call;
        struct flush *flush; /* NULL unless this endpoint takes part */
    } parts[];
};

static void conclude(struct slot *slot, bool has_failed)
{
    static const struct reply done = {.kind = REPLY_OK, .bytes = SLICE_INIT("OK\r\n")};
    if (slot->failure.size > 0)
        slot->failure = SLICE(ERROR_PARTIAL);
    slot->call.finish(&slot->call, has_failed ? NULL : &done);
}

static void count_down(struct flush *flush)
{
    if (--flush->pending > 0)
        return;
    conclude(flush->slot, flush->has_failed);
    heap_put(flush->heap, flush, flush->size);
}

static void finish_part(struct call *call, const struct reply *reply)
{
    struct flush *flush = CONTAINER_OF(call, struct flush_part, call)->flush;
    flush->has_failed |= !reply || reply->kind != REPLY_OK;
    count_down(flush);
}

static void flush_pool(struct flush *flush, struct router *router, size_t index,
                       const struct request *request)
{
    const struct config_pool *pool = &router->current->config->pools[index];
    for (size_t i = 0; i < pool->server_count; i++) {
        int endpoint = router->current->server_endpoints[index][i];
        if (endpoint == ROUTING_NO_ENDPOINT) {
            flush->has_failed = true;
            continue;
        }
        struct flush_part *part = &flush->parts[endpoint];
        if (part->flush)
            continue;
        *part = (struct flush_part){{.finish = finish_part, .key = SLICE("")}, flush};
        if (backend_submit(router_backend(router, endpoint), &part->call, request, pool->timeout))
            flush->pending++;
        else
            flush->has_failed = true;
    }
}

void flush_start(struct router *router, int listener, const struct request *request,
                 struct slot *slot)
{
    const struct routing *routing = router->current;
    int listener_pool = routing_listener_pool(routing, listener);
    size_t size = sizeof(struct flush) + routing->endpoint_count * sizeof(struct flush_part);
    struct flush *flush =
        listener_pool == ROUTING_POOL_GONE ? NULL : heap_get(&router->loop->heap, size);
    if (!flush) {
        conclude(slot, true);
        return;
    }
    memset(flush, 0, size);
    *flush = (struct flush){.heap = &router->loop->heap, .size = size, .slot = slot, .pending = 1};
    for (unsigned i = 0; i < routing->config->pool_count; i++) {
        if (routing_reaches(routing, listener_pool, i))
            flush_pool(flush, router, i, request);
    }
    count_down(flush);
}
