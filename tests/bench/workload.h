/* The shapes of load that the benchmark knows. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct workload {
    const char *name;
    unsigned connections;
    unsigned depth; /* requests kept in flight on each connection */
    unsigned keys_per_get;
    unsigned value_size;
    unsigned key_count; /* all are stored first, so every get hits */
    bool is_binary;     /* a get is then a run of quiet gets, and a noop */
};

extern const struct workload workloads[];
extern const size_t workload_count;

/* NULL for an unknown name. */
const struct workload *workload_find(const char *name);
