#include "client/reply_queue.h"

#define XXH_INLINE_ALL
#include <errno.h>
#include <xxhash.h>

#include "base/prefetch.h"
#include "client/counters.h"
#include "client/sampler.h"
#include "net/stream.h"

#define RIPE_SIZE (64U << 10)
#define FILTER_WORDS 512

void reply_queue_init(struct reply_queue *queue, struct stream *stream, struct windows *windows,
                      struct counters *counters)
{
    *queue = (struct reply_queue){
        .stream = stream, .counters = counters, .window = {.shared = windows, .stream = stream}};
}

static struct heap *heap_of(const struct reply_queue *queue)
{
    return &queue->stream->loop->heap;
}

static struct block *take_early(struct slot *slot)
{
    struct block *block = slot->early;
    slot->early = NULL;
    if (block)
        slot->queue->window.early_bytes -= block->capacity;
    return block;
}

/* Speculative reads */

/* A Bloom filter, with two bits of one word for each key. Returns whether both were set. */
static bool filter_visit(uint64_t *filter, struct slice key, bool adds)
{
    uint64_t hash = XXH3_64bits(key.data, key.size);
    uint64_t bits = UINT64_C(1) << hash % 64 | UINT64_C(1) << hash / 64 % 64;
    uint64_t *word = &filter[(hash >> 32) % FILTER_WORDS];
    bool has = (*word & bits) == bits;
    *word |= adds ? bits : 0;
    return has;
}

bool reply_queue_speculates_on(struct reply_queue *queue, struct slice key)
{
    if (queue->window.speculative_slots == 0 ||
        (queue->filter && !filter_visit(queue->filter, key, false)))
        return false;
    /* Looking for the key also rids the filter of those that have left. */
    if (!queue->filter)
        queue->filter = heap_get(heap_of(queue), FILTER_WORDS * sizeof *queue->filter);
    memset(queue->filter, 0, FILTER_WORDS * sizeof *queue->filter);
    bool is_found = false;
    for (const struct slot *slot = queue->first; slot; slot = slot->next) {
        if (!slot->is_speculative)
            continue;
        filter_visit(queue->filter, slot->request.call.key, true);
        is_found = is_found || slice_equal(slot->request.call.key, key);
    }
    return is_found;
}

static inline void end_speculation(struct slot *slot)
{
    struct reply_queue *queue = slot->queue;
    if (!slot->is_speculative)
        return;
    slot->is_speculative = false;
    if (--queue->window.speculative_slots == 0 && queue->filter) {
        heap_put(heap_of(queue), queue->filter, FILTER_WORDS * sizeof *queue->filter);
        queue->filter = NULL;
    }
}

/* Repeating reads */

static void take_back(struct slot *slot)
{
    struct reply_queue *queue = slot->queue;
    if (slot->state >= SLOT_SURPLUS)
        return;
    end_speculation(slot);
    block_free(heap_of(queue), take_early(slot));
    slot->state = slot->state == SLOT_AWAITED ? SLOT_SURPLUS : SLOT_DUE;
    queue->taken_back++;
    stream_wake(queue->stream);
}

__attribute__((noinline)) static void take_back_speculation(struct reply_queue *queue)
{
    counter_add(&queue->counters->wrong_guesses, 1);
    for (struct slot *slot = queue->first; slot; slot = slot->next) {
        if (slot->is_speculative)
            take_back(slot);
    }
}

/* A filter's mistake costs one more read, or leaves one miss standing. */
void reply_queue_take_back_outdated(struct reply_queue *queue)
{
    uint64_t outdated[FILTER_WORDS] = {0};
    uint64_t fixed[FILTER_WORDS] = {0};
    for (const struct slot *slot = queue->first; slot; slot = slot->next) {
        if (slot->state == SLOT_OUTDATED || !slot->is_repeatable)
            filter_visit(slot->is_repeatable ? outdated : fixed, slot->request.call.key, true);
    }
    for (struct slot *slot = queue->first; slot; slot = slot->next) {
        struct slice key = slot->request.call.key;
        if (filter_visit(outdated, key, false) && !filter_visit(fixed, key, false))
            take_back(slot);
        else if (slot->state == SLOT_OUTDATED)
            slot->state = SLOT_FILLED;
    }
}

static void begin_speculation(struct slot *slot)
{
    struct reply_queue *queue = slot->queue;
    slot->is_speculative = true;
    queue->window.speculative_slots++;
    if (queue->filter)
        filter_visit(queue->filter, slot->request.call.key, true);
}

static inline void await(struct slot *slot, const struct verb *verb, struct slice key,
                         enum reservation reservation)
{
    struct reply_queue *queue = slot->queue;
    pool_request_init(&slot->request, queue->stream->loop, verb, key, queue,
                      &queue->counters->poolless);
    slot->request.on_reply = reply_queue_fill;
    slot->state = SLOT_AWAITED;
    slot->reservation = (uint8_t)reservation;
    slot->expected = window_enter(&queue->window, reservation);
}

void reply_queue_repeat(struct slot *slot, enum reservation reservation)
{
    slot->queue->taken_back--;
    await(slot, slot->request.call.verb, slot->request.call.key, reservation);
    if (reservation == RESERVATION_SPECULATIVE)
        begin_speculation(slot);
}

/* Sending replies on */

bool reply_queue_is_ripe(const struct reply_queue *queue)
{
    const struct stream *stream = queue->stream;
    return stream->sent < queue->whole_end || stream->output.size >= RIPE_SIZE;
}

bool reply_queue_is_mid_batch(const struct reply_queue *queue)
{
    return queue->first && queue->first->request.started == queue->batch &&
           queue->stream->output.size < RIPE_SIZE;
}

static void mark_whole(struct reply_queue *queue)
{
    queue->whole_end = queue->stream->sent + queue->stream->output.size;
}

static inline void remove_first(struct reply_queue *queue)
{
    struct slot *slot = queue->first;
    /* Nothing obliges a binary client to end its quiet gets with another command. */
    if (slot->ends_get || !slot->is_in_get || (!slot->next && slot->echo.is_binary))
        mark_whole(queue);
    queue->first = slot->next;
    if (!queue->first) {
        queue->last = NULL;
        queue->window.shared->waiting--;
    }
    queue->batch = slot->request.started;
    queue->window.slots--;
    end_speculation(slot);
    heap_put(heap_of(queue), slot, slot->size);
}

void reply_queue_advance(struct reply_queue *queue)
{
    while (queue->first && queue->first->state == SLOT_FILLED) {
        const struct slot *next = queue->first->next;
        if (next) {
            prefetch(next->early);
            prefetch(next->next);
        }
        struct block *early = take_early(queue->first);
        if (early)
            stream_write_block(queue->stream, early);
        if (queue->first->ends_get)
            stream_write(queue->stream, slot_trailer(queue->first), SLICE(""));
        remove_first(queue);
    }
}

void reply_queue_discard(struct reply_queue *queue)
{
    for (struct slot *slot = queue->first; slot; slot = slot->next) {
        block_free(heap_of(queue), take_early(slot));
        end_speculation(slot);
        bool is_awaited = slot->state == SLOT_AWAITED || slot->state == SLOT_SURPLUS;
        slot->state = is_awaited ? SLOT_AWAITED : SLOT_FILLED;
    }
    queue->taken_back = 0;
    reply_queue_advance(queue);
}

/* Filling slots */

static void keep_early(struct slot *slot, struct slice head, struct slice body)
{
    struct stream *stream = slot->queue->stream;
    if (body.size == 0 || stream->error != 0)
        return;
    slot->early = block_new(&stream->loop->heap, head, head.size + body.size);
    if (!slot->early) {
        stream_fail(stream, ENOMEM);
        return;
    }
    put_slice(slot->early->data + head.size, body);
    slot->early->end += body.size;
    slot->queue->window.early_bytes += slot->early->capacity;
}

/* The reply is `head`, which is short and often empty, and then `body`. */
static void fill(struct slot *slot, struct slice head, struct slice body)
{
    struct reply_queue *queue = slot->queue;
    if (slot->state == SLOT_AWAITED)
        slot->state = SLOT_FILLED;
    if (slot != queue->first || slot->state == SLOT_MISSED) {
        keep_early(slot, head, body);
        /* No reply to the first is coming to wake it. */
        if (queue->first->state != SLOT_AWAITED)
            stream_wake(queue->stream);
        return;
    }
    if (head.size > 0)
        stream_write(queue->stream, head, SLICE(""));
    stream_write(queue->stream, body, slot_trailer(slot));
    remove_first(queue);
    reply_queue_advance(queue);
}

__attribute__((noinline)) static void fill_reworded(struct slot *slot, const struct reply *reply)
{
    char room[SLOT_HEAD_MAX];
    struct slice head;
    struct slice body = slot_word(slot, reply, room, &head);
    fill(slot, head, body);
}

/* A server gives only one reader the right to refill a stale item, so that reply has to be kept. */
static void keep_win(struct slot *slot, const struct reply *reply)
{
    if (!reply || reply_is_error(reply) || !reply_flag(reply, 'W').data)
        return;
    end_speculation(slot);
    slot->is_repeatable = false;
    slot->queue->taken_back -= slot->state == SLOT_SURPLUS;
    slot->state = SLOT_AWAITED;
}

static inline void leave_window(struct slot *slot, const struct reply *reply)
{
    struct reply_queue *queue = slot->queue;
    struct window *window = &queue->window;
    size_t size = reply ? reply->value_size : 0;
    if (!list_is_empty(&window->shared->samplers))
        samplers_offer(&window->shared->samplers, queue->stream->socket, slot->request.call.key,
                       (struct sampled){size, slot->written, slot->is_held});
    window->copied_bytes -= slot->request.held;
    window_leave(window, slot->reservation, slot->expected, size);
    if (reply && slot->request.pool_stats &&
        (slot->reservation != RESERVATION_PLACE || slot->written > 0))
        window_teach(slot->request.pool_stats, size + slot->written);
    if (slot->asks_meta && slot->is_repeatable)
        keep_win(slot, reply);
    if (slot->is_speculative && window_is_overrun(window, slot->expected, size))
        take_back_speculation(queue);
}

void reply_queue_fill(struct pool_request *request, const struct reply *reply)
{
    struct slot *slot = CONTAINER_OF(request, struct slot, request);
    leave_window(slot, reply);
    if (slot->state >= SLOT_SURPLUS) {
        slot->state = SLOT_DUE;
        stream_wake(slot->queue->stream);
    } else if (!reply || !slot->is_plain || reply->tag.size > 0) {
        fill_reworded(slot, reply);
    } else {
        fill(slot, SLICE(""), slot->hidden & REPLY_BIT(reply->kind) ? SLICE("") : reply->bytes);
    }
}

/* Adding slots */

static inline struct slot *add_slot(struct reply_queue *queue, size_t text_size)
{
    size_t size = sizeof(struct slot) + text_size;
    struct slot *slot = heap_get(heap_of(queue), size);
    slot->next = NULL;
    slot->queue = queue;
    slot->early = NULL;
    slot->size = (unsigned short)size;
    slot->is_repeatable = slot->is_speculative = slot->is_held = slot->ends_get = false;
    if (queue->last) {
        queue->last->next = slot;
    } else {
        queue->first = slot;
        queue->window.shared->waiting++;
    }
    queue->last = slot;
    queue->window.slots++;
    return slot;
}

struct slot *reply_queue_reserve(struct reply_queue *queue, const struct request *request,
                                 size_t stored_size, enum reservation reservation)
{
    struct slot *slot = add_slot(queue, slot_text_size(request));
    await(slot, request->verb, slot_describe(slot, request), reservation);
    if (stored_size != request->key.size)
        slot_strip_key(slot, stored_size);
    if (reservation == RESERVATION_SPECULATIVE)
        begin_speculation(slot);
    return slot;
}

void reply_queue_say(struct reply_queue *queue, struct slice text)
{
    if (!queue->first) {
        stream_write(queue->stream, text, SLICE(""));
        mark_whole(queue);
        return;
    }
    struct slot *slot = add_slot(queue, 0);
    slot->request.started = loop_now(queue->stream->loop);
    slot->request.call.key = SLICE("");
    slot->state = SLOT_FILLED;
    slot->is_in_get = false;
    keep_early(slot, SLICE(""), text);
}
