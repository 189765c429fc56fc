/* The reply to `stats`: the proxy's own counters under memcached's names. Any thread. */
#pragma once

#include "client/counters.h"

/* The memcached whose protocol mcring follows. Clients parse this, and choke on anything more. */
#define STATS_VERSION "1.6.18"
#define STATS_SIZE_MAX 2048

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
};

void stats_reply_write(char text[STATS_SIZE_MAX], const struct totals *totals);
