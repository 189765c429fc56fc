#include "proxy/fuse.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "protocol/request.h"
#include "proxy/call.h"

/* memcached hangs up on a longer gat if it arrives in pieces. */
#define LINE_SIZE_MAX 2000

/* Returns false if the filter cannot have had the call's key from the same caller. */
static bool note(struct fuse *fuse, const struct call *call)
{
    uint64_t hash = XXH3_64bits(call->key.data, call->key.size) + ((uintptr_t)call->caller >> 4);
    uint64_t *word = &fuse->seen[(hash >> 6) % COUNT_OF(fuse->seen)];
    uint64_t bit = UINT64_C(1) << (hash % 64);
    bool was_set = *word & bit;
    *word |= bit;
    return was_set;
}

/* One hit for `get k k` does not say which of the two it answers. Between callers, whose requests
 * overlap anyway, either is right. One caller could be shown a hit before the miss. */
static bool repeats(struct fuse *fuse, const struct call *call)
{
    if (!note(fuse, call))
        return false;
    for (const struct call *earlier = fuse->first; earlier; earlier = earlier->next) {
        if (earlier->caller == call->caller && slice_equal(earlier->key, call->key))
            return true;
    }
    return false;
}

void fuse_open(struct fuse *fuse, const struct call *call, const struct request *request,
               size_t size)
{
    *fuse = (struct fuse){.first = call, .size = size, .exptime = request->exptime};
    note(fuse, call);
}

bool fuse_join(struct fuse *fuse, const struct call *call, const struct request *request)
{
    size_t size = fuse->size + 1 + request->key.size;
    if (!fuse->first || fuse->first->verb != request->verb || fuse->exptime != request->exptime ||
        size > LINE_SIZE_MAX || repeats(fuse, call))
        return false;
    fuse->size = size;
    return true;
}
