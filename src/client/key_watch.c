#include "client/key_watch.h"

#include "client/miss_wait.h"
#include "config/config.h"
#include "hot/hot_cache.h"
#include "hot/write_marks.h"
#include "net/stream.h"

static void finish_write(struct pool_request *request, const struct reply *reply)
{
    struct slot *slot = CONTAINER_OF(request, struct slot, request);
    struct client_host *host =
        CONTAINER_OF(slot->queue->window.shared, struct client_host, windows);
    if (slot->has_mark)
        write_marks_end(host->write_marks, request->call.key);
    if (slot->may_store && reply && (request->call.verb->hits & REPLY_BIT(reply->kind)))
        miss_wait_note_store(host, slot->queue->listener, request->call.key);
    reply_queue_fill(request, reply);
}

static void watch_write(struct client_host *host, struct slot *slot, bool may_store)
{
    slot->request.on_reply = finish_write;
    slot->may_store = may_store;
    slot->has_mark = host->hot_cache != NULL;
    if (slot->has_mark)
        write_marks_begin(host->write_marks, slot->request.call.key);
}

void key_watch_start(struct client_host *host, struct slot *slot, unsigned pool,
                     const struct request *request)
{
    if (slot->is_repeatable && host->router->current->config->pools[pool].miss_wait > 0)
        slot->request.on_reply = miss_wait_fill;
    else if (effect_of(request) != EFFECT_NONE)
        watch_write(host, slot, effect_creates(request));
}

void key_watch_flush(struct client_host *host, struct slot *slot)
{
    watch_write(host, slot, false);
}

bool key_watch_review(struct client_host *host)
{
    const struct config *config = host->router->current->config;
    bool had_cache = host->hot_cache != NULL;
    for (size_t i = 0; i < config->pool_count; i++) {
        if (config->pools[i].hot_key_ttl > 0 && !host->hot_cache)
            host->hot_cache = hot_cache_new(host->router, host->write_marks);
        host->watches_keys |= host->hot_cache || config->pools[i].miss_wait > 0;
    }
    return host->hot_cache && !had_cache;
}

void key_watch_adopt(struct client_host *host, struct reply_queue *queue)
{
    for (struct slot *slot = queue->first; slot; slot = slot->next) {
        if (slot->state == SLOT_AWAITED && !slot->is_repeatable)
            watch_write(host, slot, slot->request.on_reply == finish_write && slot->may_store);
    }
}
