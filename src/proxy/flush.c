#include "proxy/flush.h"

#include "config/config.h"
#include "protocol/reply.h"
#include "proxy/backend.h"
#include "proxy/reply_queue.h"
#include "proxy/router.h"
#include "route/server.h"

#define ERROR_PARTIAL "SERVER_ERROR not every server was flushed\r\n"

struct flush {
    struct router *router;
    struct slot *slot;
    int listener;
    int32_t delay;
    size_t pending;
    bool has_failed;
    /* A key that is between two servers would escape, so a flush waits for every key's lock. */
    struct claim claim;
    bool has_locks;
    struct list link;
    struct flush_part {
        struct call call;
        struct flush *flush; /* NULL unless this endpoint takes part */
        struct server *server;
        journal_ticket ticket; /* from before it was sent */
    } * parts;
    size_t parts_size;
};

static void conclude(struct slot *slot, bool has_failed)
{
    if (slot->failure.size > 0)
        slot->failure = SLICE(ERROR_PARTIAL);
    slot->call.finish(&slot->call, has_failed ? NULL : &reply_ok);
}

static void count_down(struct flush *flush)
{
    if (--flush->pending > 0)
        return;
    struct heap *heap = &flush->router->loop->heap;
    if (flush->has_locks)
        key_locks_release(flush->router->locks, &flush->claim);
    conclude(flush->slot, flush->has_failed);
    list_remove(&flush->link);
    if (flush->parts)
        heap_put(heap, flush->parts, flush->parts_size);
    heap_put(heap, flush, sizeof *flush);
}

static void note_miss(struct server *server)
{
    server->purge_cause = "it missed a flush_all";
    journal_mark_all(server->journal);
    server->owes_flush = true;
}

static void note_flush(const struct flush_part *part)
{
    struct server *server = part->server;
    server->flush_due = effect_expiry(part->flush->delay);
    if (part->flush->delay <= 0 && (server->abilities & IS_CACHE))
        journal_note_purged(server->journal, part->ticket);
}

static void finish_part(struct call *call, const struct reply *reply)
{
    struct flush_part *part = CONTAINER_OF(call, struct flush_part, call);
    /* A server that refuses has flush_all switched off, and is meant to keep its keys. */
    if (!reply)
        note_miss(part->server);
    else if (reply->kind == REPLY_OK)
        note_flush(part);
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
        note_miss(endpoint->server);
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

static void flush_pool(struct flush *flush, const struct view *view, int pool)
{
    const struct routing *routing = flush->router->current;
    const struct config_pool *config = &view->config->pools[pool];
    flush->has_failed |= view == &routing->view && config->server_count == 0;
    for (size_t i = 0; i < config->server_count; i++) {
        int endpoint = view->endpoints[pool][i];
        if (endpoint == VIEW_NO_ENDPOINT) {
            flush->has_failed |= view == &routing->view;
            continue;
        }
        /* The address of a server that is leaving may already be somebody else's. */
        int64_t left_at = config->servers[i].left_at;
        flush_server(flush, endpoint,
                     left_at != 0 && routing->endpoints[endpoint].replaced_at >= left_at);
    }
}

static void flush_view(struct flush *flush, const struct view *view, int listener_pool)
{
    for (unsigned i = 0; listener_pool != VIEW_POOL_GONE && i < view->config->pool_count; i++) {
        if (!view_reaches(view, listener_pool, i))
            continue;
        int spare = config_stand_in_pool(view->config, i);
        flush_pool(flush, view, (int)i);
        if (spare != CONFIG_NO_POOL)
            flush_pool(flush, view, spare);
    }
}

static void send_all(struct flush *flush)
{
    const struct routing *routing = flush->router->current;
    int pool = view_listener_pool(&routing->view, flush->listener);
    flush->parts_size = routing->endpoint_count * sizeof(struct flush_part);
    if (pool != VIEW_POOL_GONE)
        flush->parts = heap_get(&flush->router->loop->heap, flush->parts_size);
    flush->has_failed = !flush->parts;
    if (flush->parts) {
        memset(flush->parts, 0, flush->parts_size);
        flush_view(flush, &routing->view, pool);
        for (size_t i = 0; i < routing->era_count; i++) {
            const struct view *view = &routing->eras[i].view;
            flush_view(flush, view,
                       view_earlier_listener_pool(view, &routing->view, flush->listener));
        }
    }
    count_down(flush);
}

static void on_granted(struct claim *claim)
{
    struct flush *flush = CONTAINER_OF(claim, struct flush, claim);
    list_remove(&flush->link);
    flush->has_locks = true;
    send_all(flush);
}

void flush_start(struct router *router, int listener, const struct request *request,
                 struct slot *slot)
{
    struct flush *flush = heap_get(&router->loop->heap, sizeof *flush);
    if (!flush) {
        conclude(slot, true);
        return;
    }
    *flush = (struct flush){
        .router = router,
        .slot = slot,
        .listener = listener,
        .delay = request->exptime,
        .pending = 1,
        .claim = {.mailbox = router->mailbox, .on_granted = on_granted},
    };
    list_append(&router->flushes, &flush->link);
    if (key_locks_claim_all(router->locks, &flush->claim))
        on_granted(&flush->claim);
}

void flush_abandon(struct router *router)
{
    LIST_EACH (link, &router->flushes) {
        struct flush *flush = CONTAINER_OF(link, struct flush, link);
        flush->has_failed = true;
        count_down(flush);
    }
}
