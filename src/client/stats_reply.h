/* The reply to `stats`: the proxy's own counters and limits, and its servers' sums, under
 * memcached's names. Any thread. */
#pragma once

#include "client/counters.h"
#include "server/usage.h"

struct config;

/* The memcached whose protocol mcring follows. Clients parse this, and choke on anything more. */
#define STATS_VERSION "1.6.18"
#define STATS_SIZE_MAX 4096

/* Of the whole process. */
struct totals {
    int64_t started;
    int64_t started_unix;
    unsigned threads;
    size_t clients;
    uint64_t accepted;
    uint64_t rejected;
    size_t buffered;
    struct counters counters; /* `poolless` has every pool's too */
    struct usage servers;     /* only those that the asking client can reach */
};

/* Every group but `settings` is empty. */
void stats_reply_write(char text[STATS_SIZE_MAX], struct slice group, const struct totals *totals,
                       const struct config *config);
