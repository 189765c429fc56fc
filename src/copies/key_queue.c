#include "copies/key_queue.h"

#include <xxhash.h>

static struct list *bucket_of(struct key_queues *queues, const struct call *call)
{
    uint64_t hash = XXH3_64bits(call->key.data, call->key.size) + call_hash_caller(call);
    return &queues->last[hash % KEY_QUEUE_BUCKETS];
}

static struct key_turn *find_last(struct key_queues *queues, const struct call *call)
{
    struct list *bucket = bucket_of(queues, call);
    LIST_EACH (link, bucket) {
        struct key_turn *turn = CONTAINER_OF(link, struct key_turn, among_last);
        if (turn->call->caller == call->caller && slice_equal(turn->call->key, call->key))
            return turn;
    }
    return NULL;
}

/* A whole queue can start in one turn of the loop, and its requests then leave together. */
static void start_ready(struct task *task)
{
    struct key_queues *queues = CONTAINER_OF(task, struct key_queues, task);
    while (!list_is_empty(&queues->ready)) {
        struct key_turn *turn = CONTAINER_OF(queues->ready.next, struct key_turn, among_ready);
        list_remove(&turn->among_ready);
        turn->start(turn);
    }
}

void key_queues_init(struct key_queues *queues, struct loop *loop)
{
    queues->loop = loop;
    list_init(&queues->ready);
    task_init(&queues->task, start_ready);
    for (size_t i = 0; i < KEY_QUEUE_BUCKETS; i++)
        list_init(&queues->last[i]);
}

void key_queues_fini(struct key_queues *queues)
{
    task_cancel(&queues->task);
}

bool key_queues_have(struct key_queues *queues, const struct call *call)
{
    return queues->count > 0 && find_last(queues, call);
}

void key_turn_release(struct key_queues *queues, struct key_turn *turn)
{
    turn->is_waiting = false;
    list_append(&queues->ready, &turn->among_ready);
    loop_defer(queues->loop, PHASE_CLIENTS, &queues->task);
}

void key_turn_join(struct key_queues *queues, struct key_turn *turn)
{
    list_init(&turn->among_last);
    list_init(&turn->among_ready);
    if (turn->call->caller) {
        turn->ahead = find_last(queues, turn->call);
        queues->count += !turn->ahead;
        list_append(bucket_of(queues, turn->call), &turn->among_last);
    }
    if (!turn->ahead) {
        key_turn_release(queues, turn);
        return;
    }
    list_remove(&turn->ahead->among_last);
    turn->ahead->behind = turn;
    turn->is_waiting = true;
}

void key_turn_leave(struct key_queues *queues, struct key_turn *turn)
{
    struct key_turn *ahead = turn->ahead;
    struct key_turn *behind = turn->behind;
    queues->count -= !ahead && !list_is_empty(&turn->among_last);
    turn->ahead = turn->behind = NULL;
    list_remove(&turn->among_last);
    list_remove(&turn->among_ready);
    if (behind)
        behind->ahead = ahead;
    if (ahead)
        ahead->behind = behind;
    if (ahead && !behind)
        list_append(bucket_of(queues, ahead->call), &ahead->among_last);
    if (!ahead && behind && behind->is_waiting)
        key_turn_release(queues, behind);
}
