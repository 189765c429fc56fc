#include "copies/flush.h"

#include "backend/backend.h"
#include "config/config.h"
#include "copies/agreement.h"
#include "copies/invalidation.h"
#include "protocol/reply.h"
#include "server/server.h"

struct flush {
    struct router *router;
    struct call *parent;
    int listener;
    int32_t delay;
    size_t pending;
    bool has_failed;
    bool is_repeated;
    /* A key that is between two servers would escape, so a flush waits for every key's lock. */
    struct claim zone_claim;
    struct claim claim;
    bool has_locks;
    struct router_work work;
    struct flush_part {
        struct call call;
        struct flush *flush; /* NULL unless this endpoint takes part */
        struct server *server;
        journal_ticket ticket; /* from before it was sent */
    } * parts;
    size_t parts_size;
};

static void flush_servers(struct flush *flush);

/* Other members take no lock of ours, so one may have copied a key from a server that was yet to be
 * flushed to one that had been. */
static bool needs_second_round(const struct flush *flush)
{
    const struct snapshot *snapshot = flush->router->current;
    return flush->parts && !flush->is_repeated && !flush->has_failed && !flush->router->is_ending &&
           snapshot->is_shared && (snapshot->handover_count > 0 || snapshot->config->has_zones);
}

static void count_down(struct flush *flush)
{
    if (flush->pending == 1 && needs_second_round(flush)) {
        flush->is_repeated = true;
        flush_servers(flush);
    }
    if (--flush->pending > 0)
        return;
    struct heap *heap = &flush->router->loop->heap;
    if (flush->has_locks) {
        key_locks_release(flush->router->group->locks, &flush->claim);
        key_locks_release(flush->router->group->zone_locks, &flush->zone_claim);
    }
    flush->parent->finish(flush->parent, flush->has_failed ? NULL : &reply_ok);
    list_remove(&flush->work.link);
    if (flush->parts)
        heap_put(heap, flush->parts, flush->parts_size);
    heap_put(heap, flush, sizeof *flush);
}

static void finish_part(struct call *call, const struct reply *reply)
{
    struct flush_part *part = CONTAINER_OF(call, struct flush_part, call);
    /* A server that refuses has flush_all switched off, and is meant to keep its keys. */
    if (!reply)
        invalidation_flush_missed(part->server);
    else if (reply->kind == REPLY_OK)
        invalidation_flush_ended(part->server, part->ticket, part->flush->delay);
    part->flush->has_failed |= !reply || reply->kind != REPLY_OK;
    count_down(part->flush);
}

static void flush_server(struct flush *flush, int number, bool is_skipped)
{
    const struct endpoint *endpoint = &flush->router->current->endpoints[number];
    struct flush_part *part = &flush->parts[number];
    if (part->flush)
        return;
    *part = (struct flush_part){{.finish = finish_part, .key = SLICE("")},
                                flush,
                                endpoint->server,
                                journal_summarise(endpoint->server->journal).ticket};
    /* As for a write: no key is at home there, so its journal is enough. */
    if (endpoint->is_removed && endpoint->is_out) {
        invalidation_flush_missed(endpoint->server);
        return;
    }
    struct request request;
    request_init(&request, &verbs[VERB_FLUSH_ALL], SLICE(""));
    request.exptime = flush->delay;
    flush->pending++;
    if (is_skipped || endpoint->is_out ||
        !backend_submit(router_backend(flush->router, number), &part->call, &request,
                        endpoint->timeout))
        finish_part(&part->call, NULL);
}

static void flush_pool(struct flush *flush, const struct server_map *map, int pool)
{
    const struct snapshot *snapshot = flush->router->current;
    const struct config_pool *config = &map->config->pools[pool];
    flush->has_failed |= map == &snapshot->map && config->server_count == 0;
    for (size_t i = 0; i < config->server_count; i++) {
        int endpoint = map->endpoints[pool][i];
        if (endpoint == SERVER_MAP_NO_ENDPOINT) {
            flush->has_failed |= map == &snapshot->map;
            continue;
        }
        /* The address of a server that is leaving may already be somebody else's. */
        int64_t left_at = config->servers[i].left_at;
        flush_server(flush, endpoint,
                     left_at != 0 && snapshot->endpoints[endpoint].replaced_at >= left_at);
    }
}

static void flush_map(struct flush *flush, const struct server_map *map, int listener_pool)
{
    for (unsigned i = 0; listener_pool != SERVER_MAP_POOL_GONE && i < map->config->pool_count;
         i++) {
        if (!server_map_reaches(map, listener_pool, i))
            continue;
        int spare = config_stand_in_pool(map->config, i);
        flush_pool(flush, map, (int)i);
        if (spare != CONFIG_NO_POOL)
            flush_pool(flush, map, spare);
    }
}

static void flush_servers(struct flush *flush)
{
    if (flush->parts)
        heap_put(&flush->router->loop->heap, flush->parts, flush->parts_size);
    flush->parts = NULL;
    const struct snapshot *snapshot = flush->router->current;
    int pool = server_map_listener_pool(&snapshot->map, flush->listener);
    flush->parts_size = snapshot->endpoint_count * sizeof(struct flush_part);
    if (pool != SERVER_MAP_POOL_GONE)
        flush->parts = heap_get(&flush->router->loop->heap, flush->parts_size);
    flush->has_failed = !flush->parts;
    if (flush->parts) {
        /* Other members may have keys on servers that this snapshot does not name. */
        flush->has_failed =
            !agreement_permits(flush->router) || agreement_is_awaited(flush->router);
        memset(flush->parts, 0, flush->parts_size);
        flush_map(flush, &snapshot->map, pool);
        for (size_t i = 0; i < snapshot->handover_count; i++) {
            const struct server_map *map = &snapshot->handovers[i].map;
            flush_map(flush, map,
                      server_map_earlier_listener_pool(map, &snapshot->map, flush->listener));
        }
    }
}

static void on_granted(struct claim *claim)
{
    struct flush *flush = CONTAINER_OF(claim, struct flush, claim);
    flush->has_locks = true;
    flush_servers(flush);
    count_down(flush);
}

static void on_zones_granted(struct claim *claim)
{
    struct flush *flush = CONTAINER_OF(claim, struct flush, zone_claim);
    if (key_locks_claim_all(flush->router->group->locks, &flush->claim))
        on_granted(&flush->claim);
}

static void abandon(struct router_work *work)
{
    struct flush *flush = CONTAINER_OF(work, struct flush, work);
    flush->has_failed = true;
    count_down(flush);
}

void flush_start(struct router *router, int listener, int32_t delay, struct call *parent)
{
    struct flush *flush = heap_get(&router->loop->heap, sizeof *flush);
    *flush = (struct flush){
        .router = router,
        .parent = parent,
        .listener = listener,
        .delay = delay,
        .pending = 1,
        .zone_claim = {.mailbox = router->mailbox, .on_granted = on_zones_granted},
        .claim = {.mailbox = router->mailbox, .on_granted = on_granted},
        .work.abandon = abandon,
    };
    list_append(&router->work, &flush->work.link);
    if (key_locks_claim_all(router->group->zone_locks, &flush->zone_claim))
        on_zones_granted(&flush->zone_claim);
}
