#include "zones/zones.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/alloc.h"
#include "copies/agreement.h"
#include "zones/zone_batch.h"

/* One key's requests on this thread. It lasts while there are any. */
struct zone_queue {
    struct list link;
    struct zones *zones;
    struct list waiting;
    struct zone_gate gate; /* reads that the next batch must not overtake */
    struct claim claim;
    enum {
        QUEUE_IDLE,
        QUEUE_LOCKING,
        QUEUE_RUNNING,
    } state;
    bool is_advancing;
    struct zone_batch batch;
    char key[];
};

static void advance(struct zone_queue *queue);

static struct zone_write *first_waiting(const struct zone_queue *queue)
{
    return list_is_empty(&queue->waiting)
               ? NULL
               : CONTAINER_OF(queue->waiting.next, struct zone_write, link);
}

static struct list *bucket_of(struct zones *zones, struct slice key)
{
    return &zones->queues[XXH3_64bits(key.data, key.size) % ZONES_BUCKETS];
}

static struct zone_queue *find_queue(struct list *bucket, int listener, struct slice key)
{
    LIST_EACH (link, bucket) {
        struct zone_queue *queue = CONTAINER_OF(link, struct zone_queue, link);
        if (queue->batch.key.listener == listener && slice_equal(queue->batch.key.key, key))
            return queue;
    }
    return NULL;
}

/* Taking turns */

static void start_read(struct zone_queue *queue, struct zone_write *read)
{
    struct zones *zones = queue->zones;
    zone_read_start(&zones->reads, &queue->batch.key, read->caller, read->parent, &read->request,
                    &queue->gate);
    read->parent = NULL;
    zone_write_finish(read, &queue->batch.key, NULL, false);
}

static void start_batch(struct zone_queue *queue)
{
    enum write_kind kind = first_waiting(queue)->kind;
    for (struct zone_write *write; (write = first_waiting(queue)) && write->kind == kind;) {
        list_remove(&write->link);
        list_append(&queue->batch.writes, &write->link);
    }
    queue->state = QUEUE_RUNNING;
    zone_batch_start(&queue->batch);
}

static void on_batch_end(struct zone_batch *batch)
{
    struct zone_queue *queue = CONTAINER_OF(batch, struct zone_queue, batch);
    key_locks_release(batch->key.router->group->zone_locks, &queue->claim);
    queue->state = QUEUE_IDLE;
    advance(queue);
}

/* A write that has come meanwhile may have to wait for a read. */
static void on_granted(struct claim *claim)
{
    struct zone_queue *queue = CONTAINER_OF(claim, struct zone_queue, claim);
    if (queue->gate.reads > 0)
        on_batch_end(&queue->batch);
    else
        start_batch(queue);
}

static void on_open(struct zone_gate *gate)
{
    advance(CONTAINER_OF(gate, struct zone_queue, gate));
}

/* Starts whatever may start, and frees the queue if nothing is left. */
static void advance(struct zone_queue *queue)
{
    if (queue->is_advancing)
        return;
    struct router *router = queue->zones->router;
    queue->is_advancing = true;
    for (struct zone_write *next; queue->state == QUEUE_IDLE && (next = first_waiting(queue));) {
        if (next->kind == WRITE_NONE)
            start_read(queue, next);
        else if (queue->gate.reads > 0)
            break;
        else if (key_locks_claim(router->group->zone_locks, &queue->claim, queue->batch.key.key))
            start_batch(queue);
        else
            queue->state = QUEUE_LOCKING;
    }
    queue->is_advancing = false;
    if (queue->state != QUEUE_IDLE || queue->gate.reads > 0)
        return;
    list_remove(&queue->link);
    heap_put(&router->loop->heap, queue, sizeof *queue + queue->batch.key.key.size);
}

/* Joining a queue */

static void on_check_failed(struct zone_key *key, uint64_t leader);

static struct zone_queue *obtain_queue(const struct zone_key *key)
{
    struct router *router = key->router;
    struct zones *zones = router->zones;
    struct list *bucket = bucket_of(zones, key->key);
    struct zone_queue *queue = find_queue(bucket, key->listener, key->key);
    if (queue)
        return queue;
    queue = heap_get(&router->loop->heap, sizeof *queue + key->key.size);
    list_append(bucket, &queue->link);
    queue->zones = zones;
    list_init(&queue->waiting);
    queue->gate = (struct zone_gate){.on_open = on_open};
    queue->claim = (struct claim){.mailbox = router->mailbox, .on_granted = on_granted};
    queue->state = QUEUE_IDLE;
    queue->is_advancing = false;
    queue->batch.key = *key;
    queue->batch.key.key = slice_between(queue->key, put_slice(queue->key, key->key));
    list_init(&queue->batch.writes);
    queue->batch.on_end = on_batch_end;
    queue->batch.on_check_failed = on_check_failed;
    return queue;
}

static void add_repair(struct zone_queue *queue, enum write_kind kind, uint64_t leader,
                       struct call *report)
{
    struct zone_write *repair = must(zone_write_new(&queue->zones->router->loop->heap, kind, NULL));
    repair->leader = leader;
    repair->report = report;
    list_append(&queue->waiting, &repair->link);
    advance(queue);
}

/* A set or a delete that is waiting will write every zone anyway. */
static void on_check_failed(struct zone_key *key, uint64_t leader)
{
    struct zone_queue *queue = obtain_queue(key);
    LIST_EACH (link, &queue->waiting) {
        enum write_kind waiting = CONTAINER_OF(link, struct zone_write, link)->kind;
        if (waiting <= WRITE_DELETE || waiting == WRITE_RECOPY)
            return;
    }
    add_repair(queue, WRITE_RECOPY, leader, NULL);
}

void zones_fill(struct zones *zones, int listener, struct call *report)
{
    struct zone_key key = zone_key_of(zones->router, listener, report->key);
    add_repair(obtain_queue(&key), WRITE_FILL, 0, report);
}

static bool is_queued(const struct zone_key *key, const struct zone_caller *caller)
{
    return caller->queued > 0 &&
           find_queue(bucket_of(key->router->zones, key->key), key->listener, key->key);
}

/* With no memory for a set's value, the old one still has to go. */
static void refuse(struct zone_key *key, struct pool_request *parent, enum write_kind kind)
{
    const struct config_pool *first = zone_key_pool(key);
    for (unsigned i = 0; kind == WRITE_SET && i < config_zone_span(first); i++)
        zone_key_mark(key, zone_key_lineage(key, &first[i]));
    zone_key_answer(key, parent, NULL);
}

size_t zones_send(struct zone_key *key, struct zone_caller *caller, struct pool_request *parent,
                  const struct request *request)
{
    struct zones *zones = key->router->zones;
    enum write_kind kind = request->verb->id == VERB_GET ? WRITE_NONE : zone_write_kind_of(request);
    if (kind == WRITE_NONE && !is_queued(key, caller)) {
        zone_read_start(&zones->reads, key, caller, parent, request, NULL);
        return 0;
    }
    struct zone_write *write = zone_write_new(&key->router->loop->heap, kind, request);
    if (!write) {
        refuse(key, parent, kind);
        return 0;
    }
    size_t held = parent->held = write->size;
    write->parent = parent;
    write->caller = caller;
    caller->queued++;
    struct zone_queue *queue = obtain_queue(key);
    if (kind != WRITE_NONE)
        zone_reads_await(caller, request->key, &queue->gate);
    list_append(&queue->waiting, &write->link);
    advance(queue);
    return held;
}

bool zones_are_needed(struct zone_key *key, const struct zone_caller *caller)
{
    const struct config_pool *pool = zone_key_pool(key);
    return pool && (pool->zone || is_queued(key, caller));
}

bool zones_may_fetch(const struct zone_key *key, const struct request *request)
{
    if (request->verb->fetches_value || key->router->current->handover_count > 0)
        return true;
    enum write_kind kind = request->verb->id == VERB_SET ? WRITE_SET : zone_write_kind_of(request);
    return kind == WRITE_TOUCH || kind == WRITE_UPDATE;
}

static bool had_zones(const struct zone_key *key)
{
    const struct server_map *map = &key->router->previous->map;
    int pool = server_map_earlier_listener_pool(map, &key->router->current->map, key->listener);
    if (pool == CONFIG_NO_POOL)
        pool = ring_set_route(map->ring_set, key->key);
    return pool < 0 || map->config->pools[pool].zone;
}

/* Requests from before the pool had zones take no lock, so they have to finish first. */
bool zones_admit(struct zone_key *key, struct task *waiter)
{
    struct router *router = key->router;
    if (!router->group->awaits_standings && (!router->previous || had_zones(key)))
        return agreement_permits(router) ||
               agreement_await(router, false, waiter) != AGREEMENT_WAITS;
    list_append(&router->waiters, &waiter->link);
    return false;
}

void zones_init(struct zones *zones, struct router *router)
{
    zones->router = router;
    router->zones = zones;
    zone_reads_init(&zones->reads, router->loop);
    for (size_t i = 0; i < ZONES_BUCKETS; i++)
        list_init(&zones->queues[i]);
}

/* No call can be sent now, so each queue runs to its end at once. */
void zones_fini(struct zones *zones)
{
    zone_reads_fini(&zones->reads);
    for (size_t i = 0; i < ZONES_BUCKETS; i++) {
        while (!list_is_empty(&zones->queues[i])) {
            struct zone_queue *queue = CONTAINER_OF(zones->queues[i].next, struct zone_queue, link);
            if (queue->state == QUEUE_RUNNING)
                zone_batch_abandon(&queue->batch);
            else
                on_batch_end(&queue->batch);
        }
    }
}
