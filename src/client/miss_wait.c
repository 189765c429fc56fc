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
    int64_t until;      /* or 0 while it is not waiting */
    unsigned waits_at;  /* which slot does, as a hint */
    bool has_timed_out;
};

void miss_wait_fill(struct pool_request *request, const struct reply *reply)
{
    struct slot *slot = CONTAINER_OF(request, struct slot, request);
    struct stream *stream = slot->queue->stream;
    if (reply && (request->call.verb->misses & REPLY_BIT(reply->kind)) &&
        slot->state == SLOT_AWAITED && stream->error == 0)
        slot->state = SLOT_MISSED;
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
    if (wait->until == 0)
        return;
    evtimer_del(&wait->timer);
    task_cancel(&wait->waiter);
    miss_table_stop_waiting(wait->host->misses, &wait->reader);
    wait->until = 0;
    wait->waits_at = 0;
    wait->has_timed_out = false;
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
static struct pool_stats *describe(const struct miss_wait *wait, const struct slot *slot,
                                   struct missed_read *read)
{
    const struct client_host *host = wait->host;
    struct zone_key key = zone_key_of(host->router, slot->queue->listener, slot->request.call.key);
    const struct config_pool *pool = zone_key_pool(&key);
    if (!pool || pool->miss_wait <= 0 || host->is_paused || host->is_retiring)
        return NULL;
    *read = (struct missed_read){.hash = hash_of(pool, key.key),
                                 .since = slot->since,
                                 .asked_at = slot->request.started,
                                 .wait = pool->miss_wait};
    return zone_key_stats(&key);
}

static enum miss_verdict judge(struct miss_wait *wait, const struct slot *slot, bool is_final)
{
    struct client_host *host = wait->host;
    struct missed_read read;
    struct pool_stats *stats = describe(wait, slot, &read);
    if (!stats)
        return MISS_PASSES;
    read.is_final = is_final;
    int64_t now = clock_now();
    int64_t until = 0;
    enum miss_verdict verdict = miss_table_judge(host->misses, &wait->reader, &read, now, &until);
    if (wait->until != 0 && now >= wait->until && !wait->has_timed_out) {
        counter_add(&stats->miss_timeouts, 1);
        wait->has_timed_out = true;
    }
    if (verdict == MISS_WAITS) {
        counter_add(&stats->miss_waits, wait->until == 0);
        wait->until = until;
        loop_set_timer(&wait->timer, until - now);
        task_cancel(&wait->waiter);
        list_append(&host->router->waiters, &wait->waiter.link);
    }
    return verdict;
}

enum finding {
    FINDING_WAITS,
    FINDING_OUTDATED,
    FINDING_PASSES,
};

/* Judges the misses of the first reply. Once one is outdated, it goes on to all the requests that
 * came together with it, so that they can be read again at once. It passes over the first `from`
 * slots. */
static enum finding review(struct miss_wait *wait, struct reply_queue *queue, unsigned from,
                           bool is_final)
{
    enum finding finding = FINDING_PASSES;
    unsigned index = 0;
    for (struct slot *slot = queue->first; slot; slot = slot->next, index++) {
        /* There may be no room to repeat a read until those before it have gone. */
        if (slot->state >= SLOT_SURPLUS ||
            (slot->state != SLOT_FILLED && slot->since != queue->first->since))
            break;
        if (slot->state == SLOT_MISSED && index >= from) {
            enum miss_verdict verdict = judge(wait, slot, is_final);
            if (verdict == MISS_WAITS) {
                wait->waits_at = index;
                return FINDING_WAITS;
            }
            if (verdict == MISS_IS_OUTDATED || is_final)
                slot->state = verdict == MISS_PASSES ? SLOT_FILLED : SLOT_OUTDATED;
        }
        if (slot->state == SLOT_OUTDATED)
            finding = FINDING_OUTDATED;
        else if (slot->state == SLOT_AWAITED)
            return FINDING_WAITS;
        if (finding == FINDING_PASSES && slot_ends_reply(slot))
            break;
    }
    return finding;
}

/* A client becomes a filler only when it has nothing left to wait for. Otherwise those who wait for
 * it would wait for its wait too. */
static enum finding review_front(struct miss_wait *wait, struct reply_queue *queue)
{
    if (wait->waits_at > 0 && review(wait, queue, wait->waits_at, false) == FINDING_WAITS)
        return FINDING_WAITS;
    wait->waits_at = 0;
    enum finding finding = review(wait, queue, 0, false);
    return finding == FINDING_PASSES ? review(wait, queue, 0, true) : finding;
}

static bool starts_with_miss(const struct reply_queue *queue)
{
    return queue->first &&
           (queue->first->state == SLOT_MISSED || queue->first->state == SLOT_OUTDATED);
}

void miss_wait_review(struct miss_wait **wait, struct client_host *host, struct reply_queue *queue)
{
    if (!*wait && starts_with_miss(queue))
        *wait = miss_wait_new(host, queue->stream);
    while (starts_with_miss(queue)) {
        enum finding finding = review_front(*wait, queue);
        if (finding == FINDING_OUTDATED)
            reply_queue_take_back_outdated(queue);
        reply_queue_advance(queue);
        if (finding == FINDING_WAITS)
            return;
        stop_waiting(*wait);
    }
    if (*wait)
        stop_waiting(*wait);
}

void miss_wait_note_store(struct client_host *host, int listener, struct slice key)
{
    struct router *router = host->router;
    struct zone_key routed = zone_key_of(router, listener, key);
    const struct config_pool *pool = zone_key_pool(&routed);
    if (pool && pool->miss_wait > 0 && miss_table_note_store(host->misses, hash_of(pool, key)))
        router->group->wake_all(router->group);
}
