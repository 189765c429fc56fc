#include "client/reply_queue.h"

#include <errno.h>

#include "base/prefetch.h"
#include "client/counters.h"
#include "client/sampler.h"
#include "net/stream.h"
#include "protocol/binary_write.h"
#include "protocol/dialect.h"
#include "protocol/key_echo.h"
#include "protocol/reply.h"
#include "protocol/request_write.h"

#define RIPE_SIZE (64U << 10)
#define SLOTS_MAX 1024
#define SLOTS_TIGHT 64
/* About how many bytes of replies a client may hold or await. */
#define ALLOWANCE_USUAL (4U << 20)
#define ALLOWANCE_TIGHT (256U << 10)
/* Past this, others would wait too long behind the values that a worker's servers owe. */
#define EXPECTED_MAX (32U << 20)
/* Any fetch may bring a value of memcached's default limit, whatever the client has had before.
 * This many of them, with a request line and its buffers, stay under 64 MB. */
#define FETCHES_MAX 52
#define VALUE_WORST (1U << 20)
/* What a client's values are taken to weigh until it has had some. */
#define VALUE_FIRST_GUESS (256U << 10)

void reply_queue_init(struct reply_queue *queue, struct stream *stream, struct windows *windows,
                      struct counters *counters)
{
    *queue = (struct reply_queue){.stream = stream,
                                  .windows = windows,
                                  .counters = counters,
                                  .value_size = VALUE_FIRST_GUESS};
}

static struct block *take_early(struct slot *slot)
{
    struct block *block = slot->early;
    slot->early = NULL;
    if (block)
        slot->queue->early_bytes -= block->capacity;
    return block;
}

void reply_queue_discard(struct reply_queue *queue)
{
    for (struct slot *slot = queue->first; slot; slot = slot->next)
        block_free(&queue->stream->loop->heap, take_early(slot));
}

bool reply_queue_admits(const struct reply_queue *queue, bool fetches_value)
{
    bool is_tight = queue->windows->is_tight || queue->windows->expected > EXPECTED_MAX;
    size_t allowance = is_tight ? ALLOWANCE_TIGHT : ALLOWANCE_USUAL;
    size_t held = queue->early_bytes + queue->copied_bytes + queue->stream->output.size;
    if (queue->slots >= (is_tight ? SLOTS_TIGHT : SLOTS_MAX) || held >= allowance)
        return false;
    if (!fetches_value || queue->fetches == 0)
        return true;
    return queue->fetches + held / VALUE_WORST < FETCHES_MAX &&
           held + (queue->fetches + 1) * queue->value_size <= allowance;
}

bool reply_queue_runs_low(const struct reply_queue *queue)
{
    return queue->fetches <= FETCHES_MAX / 4 && queue->slots <= SLOTS_MAX / 2;
}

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

static void remove_first(struct reply_queue *queue)
{
    struct slot *slot = queue->first;
    if (slot->ends_get || !slot->is_in_get)
        mark_whole(queue);
    queue->first = slot->next;
    if (!queue->first) {
        queue->last = NULL;
        queue->windows->waiting--;
    }
    queue->batch = slot->request.started;
    queue->slots--;
    heap_put(&queue->stream->loop->heap, slot, slot->size);
}

static struct slice trailer_of(const struct slot *slot)
{
    if (!slot->ends_get)
        return SLICE("");
    if (slot->is_get_denied)
        return SLICE(REPLY_DENIED);
    return slot->is_get_refused ? SLICE(ERROR_UNSUPPORTED) : SLICE("END\r\n");
}

static void keep_early(struct slot *slot, struct slice head, struct slice body)
{
    struct stream *stream = slot->queue->stream;
    slot->is_filled = true;
    if (body.size == 0 || stream->error != 0)
        return;
    slot->early = block_new(&stream->loop->heap, head, head.size + body.size);
    if (!slot->early) {
        stream_fail(stream, ENOMEM);
        return;
    }
    put_slice(slot->early->data + head.size, body);
    slot->early->end += body.size;
    slot->queue->early_bytes += slot->early->capacity;
}

/* The reply is `head`, which is short and often empty, and then `body`. */
static void fill(struct slot *slot, struct slice head, struct slice body)
{
    struct reply_queue *queue = slot->queue;
    if (slot != queue->first) {
        keep_early(slot, head, body);
        return;
    }
    if (head.size > 0)
        stream_write(queue->stream, head, SLICE(""));
    stream_write(queue->stream, body, trailer_of(slot));
    remove_first(queue);
    while (queue->first && queue->first->is_filled) {
        const struct slot *next = queue->first->next;
        if (next) {
            prefetch(next->early);
            prefetch(next->next);
        }
        struct block *early = take_early(queue->first);
        if (early)
            stream_write_block(queue->stream, early);
        if (queue->first->ends_get)
            stream_write(queue->stream, trailer_of(queue->first), SLICE(""));
        remove_first(queue);
    }
}

static struct slice sent_key(const struct slot *slot)
{
    struct slice stored = slot->request.call.key;
    return slice_between(slot->text, stored.data + stored.size);
}

/* Keeps them in the order of the line. */
static void add_edit(struct line_edit *edits, size_t *count, struct line_edit edit)
{
    size_t at = (*count)++;
    for (; at > 0 && edits[at - 1].old.data > edit.old.data; at--)
        edits[at] = edits[at - 1];
    edits[at] = edit;
}

/* Puts the client's opaque, CAS number and key into the reply's line. */
static void relay(struct slot *slot, const struct reply *reply)
{
    struct line_edit edits[3];
    size_t count = 0;
    if (reply->tag.size > 0)
        add_edit(edits, &count, (struct line_edit){reply->tag, slot->opaque});
    char digits[NUMBER_DIGITS_MAX];
    uint64_t cas = slot->shows_cas ? reply_cas(reply) : 0;
    if (cas != 0)
        add_edit(edits, &count,
                 (struct line_edit){reply_cas_digits(reply),
                                    slice_between(digits, put_number(digits, cas))});
    char key[KEY_ECHO_MAX];
    struct line_edit echo;
    if (slot->is_stripped &&
        key_echo_restore(&echo, key, reply, sent_key(slot), slot->request.call.key))
        add_edit(edits, &count, echo);

    char head[REPLY_LINE_MAX + META_TOKEN_MAX + NUMBER_DIGITS_MAX + KEY_ECHO_MAX];
    char *end = head;
    struct slice rest = reply->bytes;
    for (const struct line_edit *edit = edits; edit < edits + count; edit++) {
        struct slice before = slice_between(rest.data, edit->old.data);
        end = put_slice(put_slice(end, before), edit->new);
        rest = slice_after(rest, before.size + edit->old.size);
    }
    fill(slot, slice_between(head, end), rest);
}

/* Takes it out of the window. */
static inline void leave_window(struct slot *slot, const struct reply *reply)
{
    struct reply_queue *queue = slot->queue;
    if (!list_is_empty(&queue->windows->samplers))
        samplers_offer(&queue->windows->samplers, queue->stream->socket, slot->request.call.key,
                       reply ? reply->value_size : 0, slot->written);
    queue->copied_bytes -= slot->request.held;
    if (slot->is_fetch) {
        size_t size = reply ? reply->value_size : 0;
        size_t faded = queue->value_size - queue->value_size / 8;
        queue->value_size = size > faded ? size : faded;
        queue->fetches--;
        queue->windows->expected -= slot->expected;
    }
}

static void finish_slot(struct pool_request *request, const struct reply *reply)
{
    struct slot *slot = CONTAINER_OF(request, struct slot, request);
    leave_window(slot, reply);
    if (slot->verdict)
        fill(slot, SLICE(""), slice_of(slot->verdict));
    else if (!reply)
        fill(slot, SLICE(""), slot->failure);
    else if (slot->hidden & REPLY_BIT(reply->kind))
        fill(slot, SLICE(""), SLICE(""));
    else if (slot->shows_cas || slot->is_stripped || reply->tag.size > 0)
        relay(slot, reply);
    else
        fill(slot, SLICE(""), reply->bytes);
}

static void finish_binary_slot(struct pool_request *request, const struct reply *reply)
{
    struct slot *slot = CONTAINER_OF(request, struct slot, request);
    struct reply_queue *queue = slot->queue;
    leave_window(slot, reply);
    struct reply own;
    if (slot->verdict || !reply) {
        reply_parse(&own, slot->verdict ? slice_of(slot->verdict) : slot->failure, SLICE(""));
        reply = &own;
    }
    char room[BINARY_WRITE_MAX];
    struct slice value;
    struct slice head =
        slice_between(room, binary_write_reply(room, slot->echo, sent_key(slot), reply, &value));
    if (value.size > 0)
        fill(slot, head, value);
    else
        fill(slot, SLICE(""), head);
    /* Nothing obliges a client to end its quiet gets with another command. */
    if (!queue->first)
        mark_whole(queue);
}

static void make_binary(struct slot *slot, struct binary_echo echo)
{
    slot->request.on_reply = finish_binary_slot;
    slot->echo = echo;
    slot->failure = SLICE(REPLY_SERVER_FAILED);
    slot->is_in_get = binary_is_quiet_read(echo);
}

static struct slot *add_slot(struct reply_queue *queue, size_t text_size)
{
    size_t size = sizeof(struct slot) + text_size;
    struct slot *slot = heap_get(&queue->stream->loop->heap, size);
    slot->next = NULL;
    slot->queue = queue;
    slot->early = NULL;
    slot->verdict = NULL;
    slot->size = (unsigned short)size;
    slot->is_in_get = false;
    slot->ends_get = false;
    slot->is_filled = false;
    slot->is_stripped = false;
    if (queue->last) {
        queue->last->next = slot;
    } else {
        queue->first = slot;
        queue->windows->waiting++;
    }
    queue->last = slot;
    queue->slots++;
    return slot;
}

static unsigned hidden_replies(const struct request *request)
{
    if (request->noreply)
        return ~0U;
    if (request->verb->syntax == SYNTAX_KEYS)
        return REPLY_BIT(REPLY_END);
    return request->quiet ? request->verb->quiet : 0;
}

struct slot *reply_queue_reserve(struct reply_queue *queue, const struct request *request,
                                 bool is_fetch)
{
    /* A failed read is a miss: clients cope with no form of error in its place. */
    const struct verb *verb = request->verb;
    unsigned hidden = hidden_replies(request);
    char room[REQUEST_WRITE_MAX];
    struct slice miss = {room, 0};
    if (verb->misses & ~hidden & REPLY_BIT(REPLY_EN))
        miss = slice_between(room, request_write_miss(room, request));

    const struct meta_flag *opaque = request_flag(request, 'O');

    size_t opaque_size = opaque ? sizeof " O" + opaque->text.size : 0;
    struct slot *slot = add_slot(queue, request->key.size + miss.size + opaque_size);
    char *key_end = put_slice(slot->text, request->key);
    pool_request_init(&slot->request, queue->stream->loop, verb, slice_between(slot->text, key_end),
                      queue, &queue->counters->poolless);
    slot->request.on_reply = finish_slot;
    char *flag = key_end + miss.size;
    slot->opaque =
        slice_between(flag, opaque ? put_slice(put_slice(flag, SLICE(" O")), opaque->text) : flag);
    slot->hidden = hidden;
    slot->written = (unsigned)request->value.size;
    if (verb->fetches_value || miss.size > 0 || request->noreply)
        slot->failure = slice_between(key_end, put_slice(key_end, miss));
    else
        slot->failure = SLICE(REPLY_SERVER_FAILED);
    slot->shows_cas = verb->shows_cas || request_flag(request, 'c');
    slot->is_in_get = verb->syntax == SYNTAX_KEYS;
    if (request->echo.is_binary)
        make_binary(slot, request->echo);
    slot->is_fetch = is_fetch;
    if (is_fetch) {
        queue->fetches++;
        slot->expected = (unsigned)queue->value_size;
        queue->windows->expected += slot->expected;
    }
    return slot;
}

void slot_strip_key(struct slot *slot, size_t size)
{
    struct slice *key = &slot->request.call.key;
    *key = slice_after(*key, key->size - size);
    slot->is_stripped = true;
}

void slot_set_verdict(struct slot *slot, const char *verdict)
{
    slot->verdict = verdict;
    slot->request.pool_stats = NULL;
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
    keep_early(slot, SLICE(""), text);
}
