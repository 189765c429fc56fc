#include "proxy/fuse.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "protocol/request.h"
#include "proxy/call.h"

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
    return filter[hash / 64 % FUSE_FILTER_WORDS] >> hash % 64 & 1;
}

static void filter_add(uint64_t *filter, uint64_t hash)
{
    filter[hash / 64 % FUSE_FILTER_WORDS] |= UINT64_C(1) << hash % 64;
}

/* One hit for `get k k` does not say which of the two it answers. Between callers, whose requests
 * overlap anyway, either is right. One caller could be shown a hit before the miss. */
static bool repeats(const struct fuse *fuse, const struct call *call)
{
    for (const struct call *earlier = fuse->first; earlier; earlier = earlier->next) {
        if (earlier->caller == call->caller && slice_equal(earlier->key, call->key))
            return true;
    }
    return false;
}

bool fuse_join(struct fuse *fuse, struct call *call, const struct request *request)
{
    size_t size = fuse->size + 1 + request->key.size;
    uint64_t key = hash_key(call);
    if (!fuse->first)
        fuse->first = call;
    else if (fuse->first->verb != request->verb || fuse->exptime != request->exptime ||
             size > KEYS_SIZE_MAX ||
             (filter_has(fuse->askings, key + call_hash_caller(call)) && repeats(fuse, call)))
        return false;
    else
        fuse->last->next = call;
    call->next = NULL;
    fuse->last = call;
    fuse->size = size;
    fuse->exptime = request->exptime;
    filter_add(fuse->keys, key);
    filter_add(fuse->askings, key + call_hash_caller(call));
    filter_add(fuse->callers, call_hash_caller(call));
    return true;
}

/* A request with no key, such as a flush_all, concerns them all. Requests for one key keep
 * their order whoever makes them, a sweep or a replay included. */
bool fuse_lets_pass(const struct fuse *fuse, const struct call *call, const struct request *request)
{
    return !fuse->first || (call->key.size > 0 && request->value.size <= PASSING_VALUE_MAX &&
                            !filter_has(fuse->callers, call_hash_caller(call)) &&
                            !filter_has(fuse->keys, hash_key(call)));
}
