#include "backend/get_batch.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "backend/call.h"
#include "net/stream.h"
#include "protocol/request_write.h"

/* memcached hangs up on a gat of more than 2 KB if it arrives in pieces. */
#define KEYS_SIZE_MAX 1980
/* The gets would wait too long behind a larger value. */
#define PASSING_VALUE_MAX 4096

static uint32_t hash_key(const struct call *call)
{
    return (uint32_t)XXH3_64bits(call->key.data, call->key.size);
}

static bool filter_has(const uint64_t *filter, uint64_t hash)
{
    return filter[hash / 64 % GET_BATCH_FILTER_WORDS] >> hash % 64 & 1;
}

static void filter_add(uint64_t *filter, uint64_t hash)
{
    filter[hash / 64 % GET_BATCH_FILTER_WORDS] |= UINT64_C(1) << hash % 64;
}

static struct call *find_same_key(const struct get_batch *batch, const struct call *call)
{
    struct call *earlier = filter_has(batch->keys, call->key_hash) ? batch->first : NULL;
    while (earlier &&
           (earlier->key_hash != call->key_hash || !slice_equal(earlier->key, call->key)))
        earlier = earlier->last_sharer->next;
    return earlier;
}

bool get_batch_join(struct get_batch *batch, struct call *call, const struct request *request)
{
    if (batch->first && (batch->first->verb != request->verb || batch->exptime != request->exptime))
        return false;
    call->key_hash = hash_key(call);
    struct call *same = find_same_key(batch, call);
    size_t size = batch->size + (same ? 0 : 1 + request->key.size);
    /* A gat whose lifetime is over removes the item, so the next one has to miss. */
    if (size > KEYS_SIZE_MAX || (same && effect_is_write(call->effect)))
        return false;
    struct call *before = same ? same->last_sharer : batch->last;
    struct call **place = before ? &before->next : &batch->first;
    call->next = *place;
    *place = call;
    if (!call->next)
        batch->last = call;
    (same ? same : call)->last_sharer = call;
    call->is_shared = same != NULL;
    batch->count++;
    batch->shared_count += call->is_shared;
    batch->size = size;
    batch->exptime = request->exptime;
    filter_add(batch->keys, call->key_hash);
    filter_add(batch->callers, call_hash_caller(call));
    return true;
}

/* A request with no key, such as a flush_all, concerns them all. Requests for one key keep
 * their order whoever makes them, a sweep or a replay included. */
bool get_batch_lets_pass(const struct get_batch *batch, const struct call *call,
                         const struct request *request)
{
    return !batch->first || (call->key.size > 0 && request->value.size <= PASSING_VALUE_MAX &&
                             !filter_has(batch->callers, call_hash_caller(call)) &&
                             !filter_has(batch->keys, hash_key(call)));
}

void get_batch_write(struct get_batch *batch, struct stream *stream, struct call_queue *queue)
{
    struct request head;
    request_init(&head, batch->first->verb, SLICE(""));
    head.exptime = batch->exptime;
    uint64_t line_offset = stream->sent + stream->output.size;
    uint64_t offset = line_offset;
    char *start = stream_reserve(stream, REQUEST_WRITE_MAX + batch->size);
    char *end = start ? request_write_line(start, &head, 0, 0) : NULL;
    for (struct call *call = batch->first, *next; call; call = next) {
        next = call->next;
        bool adds_key = start && !call->is_shared;
        if (adds_key && call != batch->first)
            offset = line_offset + (size_t)(end - start);
        call->offset = offset;
        call->ends_line = !next;
        call_queue_add(queue, call);
        if (adds_key)
            end = put_slice(put_slice(end, SLICE(" ")), call->key);
    }
    if (start)
        stream_commit(stream, put_slice(end, SLICE("\r\n")));
    *batch = (struct get_batch){0};
}
