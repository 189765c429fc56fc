#include "backend/call.h"

#include "base/heap.h"
#include "base/inlining.h"
#include "base/list.h"
#include "base/prefetch.h"
#include "protocol/reply.h"
#include "protocol/verb.h"

struct timed_out {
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

static ALWAYS_INLINE void finish_first(struct call_queue *queue, const struct reply *reply)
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
    *queue = (struct call_queue){
        .server = failed.server, .report = failed.report, .late_writes = failed.late_writes};
    while (failed.first) {
        const struct call *call = failed.first;
        queue->report(queue->server, call, call->offset < sent ? CALL_FAILED : CALL_UNSENT);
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
    for (struct call *call = *place, *next; call; call = next) {
        next = call->next;
        queue->count--;
        call->finish(call, NULL);
    }
    *place = NULL;
    /* The cut may fall inside a get's line, and answer_get stops only at the end of one. */
    if (queue->last)
        queue->last->ends_line = true;
}

static void finish_timed_out(struct call *call, const struct reply *reply)
{
    (void)reply;
    struct timed_out *late = CONTAINER_OF(call, struct timed_out, call);
    late->queue->late_writes -= effect_is_write(call->effect);
    late->queue->report(late->queue->server, call, CALL_IS_OVER);
    heap_put(late->heap, late, sizeof *late + call->key.size);
}

static bool has_timed_out(const struct call *call)
{
    return call->finish == finish_timed_out;
}

static void time_out(struct call_queue *queue, struct call **place, struct heap *heap)
{
    struct call *call = *place;
    struct timed_out *late = heap_get(heap, sizeof *late + call->key.size);
    *late = (struct timed_out){.call = *call, .queue = queue, .heap = heap};
    late->call.finish = finish_timed_out;
    late->call.key = slice_between(late->key, put_slice(late->key, call->key));
    *place = &late->call;
    if (queue->last == call)
        queue->last = &late->call;
    queue->late_writes += effect_is_write(call->effect);
    queue->report(queue->server, call, CALL_MAY_RUN);
    call->finish(call, NULL);
}

int64_t call_queue_expire(struct call_queue *queue, struct heap *heap, int64_t now)
{
    int64_t next = 0;
    for (struct call **place = &queue->first; *place; place = &(*place)->next) {
        int64_t deadline = (*place)->deadline;
        if (has_timed_out(*place))
            continue;
        if (deadline <= now)
            time_out(queue, place, heap);
        else if (next == 0 || deadline < next)
            next = deadline;
    }
    return next;
}

bool call_queue_is_overdue(const struct call_queue *queue)
{
    return queue->first && has_timed_out(queue->first);
}

bool call_queue_owes_before(const struct call_queue *queue, uint64_t offset)
{
    const struct call *call = queue->first;
    while (call && has_timed_out(call))
        call = call->next;
    return call && call->offset < offset;
}
