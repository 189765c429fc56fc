#include "server/usage.h"

#include "protocol/reply.h"

const char *const usage_names[USAGE_COUNT] = {
    [USAGE_ITEMS] = "curr_items",
    [USAGE_BYTES] = "bytes",
    [USAGE_LIMIT] = "limit_maxbytes",
    [USAGE_STORED] = "total_items",
    [USAGE_EVICTIONS] = "evictions",
    [USAGE_RECLAIMED] = "reclaimed",
    [USAGE_EXPIRED_UNFETCHED] = "expired_unfetched",
    [USAGE_EVICTED_UNFETCHED] = "evicted_unfetched",
};

void usage_read(struct usage *usage, const struct reply *stats)
{
    for (unsigned i = 0; i < USAGE_COUNT; i++) {
        uint64_t figure = 0;
        reply_stat(stats, usage_names[i], &figure);
        atomic_store_explicit(&usage->figures[i], figure, memory_order_relaxed);
    }
}
