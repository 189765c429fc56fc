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

static uint64_t hash_key(const struct call *call)
{
    return XXH3_64bits(call->key.data, call->key.size);
}

static bool filter_has(const uint64_t *filter, uint64_t hash)
{
    return filter[hash / 64 % GET_BATCH_FILTER_WORDS] >> hash % 64 & 1;
}

static void filter_add(uint64_t *filter, uint64_t hash)
{
    filter[hash / 64 % GET_BATCH_FILTER_WORDS] |= UINT64_C(1) << hash % 64;
}

/* One hit for `get k k` does not say which of the two it answers. Between callers, whose requests
 * overlap anyway, either is right. One caller could be shown a hit before the miss. */
static bool repeats(const struct get_batch *batch, const struct call *call)
{
    for (const struct call *earlier = batch->first; earlier; earlier = earlier->next) {
        if (earlier->caller == call->caller && slice_equal(earlier->key, call->key))
            return true;
    }
    return false;
}

bool get_batch_join(struct get_batch *batch, struct call *call, const struct request *request)
{
    size_t size = batch->size + 1 + request->key.size;
    uint64_t key = hash_key(call);
    if (!batch->first)
        batch->first = call;
    else if (batch->first->verb != request->verb || batch->exptime != request->exptime ||
             size > KEYS_SIZE_MAX ||
             (filter_has(batch->askings, key + call_hash_caller(call)) && repeats(batch, call)))
        return false;
    else
        batch->last->next = call;
    call->next = NULL;
    batch->last = call;
    batch->size = size;
    batch->exptime = request->exptime;
    filter_add(batch->keys, key);
    filter_add(batch->askings, key + call_hash_caller(call));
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
    uint64_t offset = stream->sent + stream->output.size;
    char *start = stream_reserve(stream, REQUEST_WRITE_MAX + batch->size);
    char *end = start ? request_write_line(start, &head, 0, 0) : NULL;
    for (struct call *call = batch->first, *next; call; call = next) {
        next = call->next;
        call->offset = offset + (start && call != batch->first ? (size_t)(end - start) : 0);
        call->ends_line = !next;
        call_queue_add(queue, call);
        if (start)
            end = put_slice(put_slice(end, SLICE(" ")), call->key);
    }
    if (start)
        stream_commit(stream, put_slice(end, SLICE("\r\n")));
    *batch = (struct get_batch){0};
}
