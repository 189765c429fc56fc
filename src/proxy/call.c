#include "proxy/call.h"

#include "base/heap.h"
#include "base/list.h"
#include "base/prefetch.h"
#include "protocol/reply.h"
#include "protocol/verb.h"
#include "route/journal.h"

struct ghost {
    struct call call;
    struct call_queue *queue;
    struct heap *heap;
    char key[];
};

static const struct reply miss = {.kind = REPLY_END};

void call_queue_add(struct call_queue *queue, struct call *call)
{
    call->next = NULL;
    if (queue->last)
        queue->last->next = call;
    else
        queue->first = call;
    queue->last = call;
    queue->count++;
}

static void finish_first(struct call_queue *queue, const struct reply *reply)
{
    struct call *call = queue->first;
    queue->first = call->next;
    queue->count--;
    if (queue->first)
        prefetch(queue->first->next);
    else
        queue->last = NULL;
    call->finish(call, reply);
}

/* A server lists the hits of a get in the order asked, so the keys that it passes over missed. */
static bool answer_get(struct call_queue *queue, const struct reply *reply, bool usable)
{
    bool is_hit = reply->kind == REPLY_VALUE;
    if (reply->kind == REPLY_ERROR && queue->first->verb->touches)
        usable = false;
    else if (!is_hit && reply->kind != REPLY_END)
        return false;
    struct call *target = queue->first;
    while (!(is_hit ? slice_equal(target->key, reply->key) : target->ends_line)) {
        if (target->ends_line)
            return false;
        target = target->next;
    }
    while (queue->first != target)
        finish_first(queue, &miss);
    queue->awaits_end = is_hit && target->ends_line;
    finish_first(queue, usable ? reply : NULL);
    return true;
}

bool call_queue_answer(struct call_queue *queue, struct reply *reply, uint64_t sent, bool usable)
{
    if (queue->awaits_end) {
        queue->awaits_end = false;
        return reply->kind == REPLY_END;
    }
    if (!queue->first || queue->first->offset >= sent)
        return false;
    const struct verb *verb = queue->first->verb;
    if (verb->syntax == SYNTAX_KEYS)
        return answer_get(queue, reply, usable);

    /* A server that does not know a storage command goes on to run its value. */
    unsigned errors = REPLY_ERRORS & ~(verb->sends_value ? REPLY_BIT(REPLY_ERROR) : 0);
    if (!((verb->hits | verb->misses | verb->others | errors) & REPLY_BIT(reply->kind)))
        return false;
    /* Not every release of memcached returns the opaque with a miss. */
    if (queue->first->tag != 0 && !reply_find_tag(reply, queue->first->tag) &&
        (verb->hits & REPLY_BIT(reply->kind)))
        return false;
    finish_first(queue, usable ? reply : NULL);
    return true;
}

void call_queue_fail(struct call_queue *queue, uint64_t sent)
{
    struct call_queue failed = *queue;
    *queue = (struct call_queue){.journal = failed.journal, .doubts = failed.doubts};
    while (failed.first) {
        const struct call *call = failed.first;
        if (call->effect == EFFECT_OVERWRITE ||
            (effect_is_write(call->effect) && call->offset < sent))
            journal_mark(queue->journal, call->key, call->pool);
        finish_first(&failed, NULL);
    }
}

void call_queue_cut(struct call_queue *queue, uint64_t sent, uint64_t end)
{
    struct call **place = &queue->first;
    queue->last = NULL;
    while (*place && ((*place)->next ? (*place)->next->offset : end) <= sent) {
        queue->last = *place;
        place = &(*place)->next;
    }
    for (struct call *ghost = *place, *next; ghost; ghost = next) {
        next = ghost->next;
        queue->count--;
        ghost->finish(ghost, NULL);
    }
    *place = NULL;
    /* The cut may fall inside a get's line, and answer_get stops only at the end of one. */
    if (queue->last)
        queue->last->ends_line = true;
}

static void finish_ghost(struct call *call, const struct reply *reply)
{
    (void)reply;
    struct ghost *ghost = CONTAINER_OF(call, struct ghost, call);
    if (effect_is_write(call->effect)) {
        ghost->queue->doubts--;
        journal_end_doubt(ghost->queue->journal, call->key);
    }
    heap_put(ghost->heap, ghost, sizeof *ghost + call->key.size);
}

static bool is_ghost(const struct call *call)
{
    return call->finish == finish_ghost;
}

/* Returns false when out of memory. */
static bool abandon(struct call_queue *queue, struct call **place, struct heap *heap)
{
    struct call *call = *place;
    struct ghost *ghost = heap_get(heap, sizeof *ghost + call->key.size);
    if (!ghost)
        return false;
    *ghost = (struct ghost){.call = *call, .queue = queue, .heap = heap};
    ghost->call.finish = finish_ghost;
    ghost->call.key = slice_between(ghost->key, put_slice(ghost->key, call->key));
    *place = &ghost->call;
    if (queue->last == call)
        queue->last = &ghost->call;
    if (effect_is_write(call->effect)) {
        queue->doubts++;
        journal_begin_doubt(queue->journal, call->key, call->pool);
    }
    call->finish(call, NULL);
    return true;
}

int64_t call_queue_expire(struct call_queue *queue, struct heap *heap, int64_t now)
{
    int64_t next = 0;
    for (struct call **place = &queue->first; *place; place = &(*place)->next) {
        int64_t deadline = (*place)->deadline;
        if (is_ghost(*place) || (deadline <= now && abandon(queue, place, heap)))
            continue;
        if (next == 0 || deadline < next)
            next = deadline;
    }
    return next;
}

bool call_queue_is_overdue(const struct call_queue *queue)
{
    return queue->first && is_ghost(queue->first);
}

bool call_queue_writes_before(const struct call_queue *queue, uint64_t offset)
{
    const struct call *call = queue->first;
    while (call && !effect_is_write(call->effect))
        call = call->next;
    return call && call->offset < offset;
}

bool call_queue_owes_before(const struct call_queue *queue, uint64_t offset)
{
    const struct call *call = queue->first;
    while (call && is_ghost(call))
        call = call->next;
    return call && call->offset < offset;
}
