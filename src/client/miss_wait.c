#include "client/miss_wait.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <xxhash.h>

#include "base/clock.h"
#include "hot/miss_table.h"
#include "net/stream.h"
#include "zones/zone_key.h"

struct miss_wait {
    struct client_host *host;
    struct stream *stream;
    struct miss_reader reader;
    struct event timer;
    struct task waiter; /* among the router's */
    bool is_waiting;
    int64_t until;
};

void miss_wait_fill(struct pool_request *request, const struct reply *reply)
{
    struct slot *slot = CONTAINER_OF(request, struct slot, request);
    struct stream *stream = slot->queue->stream;
    if (reply && (request->call.verb->misses & REPLY_BIT(reply->kind)) &&
        slot->state == SLOT_AWAITED && stream->error == 0) {
        slot->state = SLOT_MISSED;
        stream_wake(stream);
    }
    reply_queue_fill(request, reply);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    stream_wake(argument);
}

static void on_wake(struct task *task)
{
    stream_wake(CONTAINER_OF(task, struct miss_wait, waiter)->stream);
}

static struct miss_wait *miss_wait_new(struct client_host *host, struct stream *stream)
{
    struct miss_wait *wait = heap_get(&stream->loop->heap, sizeof *wait);
    *wait = (struct miss_wait){.host = host, .stream = stream};
    miss_reader_init(&wait->reader);
    evtimer_assign(&wait->timer, stream->loop->base, on_timer, stream);
    task_init(&wait->waiter, on_wake);
    return wait;
}

static void stop_waiting(struct miss_wait *wait)
{
    if (wait->is_waiting)
        evtimer_del(&wait->timer);
    task_cancel(&wait->waiter);
    wait->is_waiting = false;
}

void miss_wait_free(struct miss_wait **wait)
{
    if (!*wait)
        return;
    stop_waiting(*wait);
    miss_table_leave((*wait)->host->misses, &(*wait)->reader);
    heap_put(&(*wait)->stream->loop->heap, *wait, sizeof **wait);
    *wait = NULL;
}

/* A reload may renumber pools, but it does not rename them. */
static uint64_t hash_of(const struct config_pool *pool, struct slice key)
{
    return XXH3_64bits(key.data, key.size) ^ XXH3_64bits(pool->name, strlen(pool->name));
}

/* Returns where it is counted, or NULL if it may not wait. */
static struct pool_stats *describe(const struct miss_wait *wait, int listener,
                                   const struct slot *slot, struct missed_read *read)
{
    const struct client_host *host = wait->host;
    struct zone_key key = {
        .router = host->router, .listener = listener, .key = slot->request.call.key};
    zone_key_route(&key);
    const struct config_pool *pool = zone_key_pool(&key);
    if (!pool || pool->miss_wait <= 0 || host->is_paused || host->is_retiring)
        return NULL;
    *read = (struct missed_read){hash_of(pool, key.key), slot->since, slot->request.started,
                                 pool->miss_wait};
    return zone_key_stats(&key);
}

/* The misses behind the first go along, so that a multi-get takes one more round trip for all. */
static void take_back_others(struct miss_wait *wait, int listener, struct reply_queue *queue)
{
    for (struct slot *slot = queue->first; slot; slot = slot->next) {
        struct missed_read read;
        if (slot->state == SLOT_MISSED && describe(wait, listener, slot, &read) &&
            miss_table_is_outdated(wait->host->misses, &wait->reader, &read, clock_now()))
            reply_queue_take_back(queue, slot->request.call.key);
    }
}

/* Returns false if the miss is to go to the client. */
static bool keeps_back(struct miss_wait *wait, int listener, struct reply_queue *queue)
{
    struct client_host *host = wait->host;
    struct missed_read read;
    struct pool_stats *stats = describe(wait, listener, queue->first, &read);
    int64_t now = clock_now();
    if (!stats && wait->is_waiting)
        miss_table_leave(host->misses, &wait->reader);
    enum miss_verdict verdict =
        stats ? miss_table_judge(host->misses, &wait->reader, &read, now, &wait->until)
              : MISS_PASSES;
    if (verdict == MISS_WAITS) {
        counter_add(&stats->miss_waits, !wait->is_waiting);
        wait->is_waiting = true;
        loop_set_timer(&wait->timer, wait->until - now);
        task_cancel(&wait->waiter);
        list_append(&host->router->waiters, &wait->waiter.link);
        return true;
    }
    if (stats && wait->is_waiting && now >= wait->until)
        counter_add(&stats->miss_timeouts, 1);
    stop_waiting(wait);
    if (verdict == MISS_PASSES || !reply_queue_take_back(queue, queue->first->request.call.key))
        return false;
    take_back_others(wait, listener, queue);
    return true;
}

void miss_wait_review(struct miss_wait **wait, struct client_host *host, int listener,
                      struct reply_queue *queue)
{
    if (!*wait)
        *wait = miss_wait_new(host, queue->stream);
    while (queue->first && queue->first->state == SLOT_MISSED &&
           !keeps_back(*wait, listener, queue))
        reply_queue_pass_miss(queue);
}

void miss_wait_note_store(struct client_host *host, int listener, struct slice key)
{
    struct router *router = host->router;
    struct zone_key routed = {.router = router, .listener = listener, .key = key};
    zone_key_route(&routed);
    const struct config_pool *pool = zone_key_pool(&routed);
    if (pool && pool->miss_wait > 0 && miss_table_note_store(host->misses, hash_of(pool, key)))
        router->group->wake_all(router->group);
}
