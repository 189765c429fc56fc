/* The shapes of load that the benchmark knows. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How a get of several keys is sent. */
enum dialect {
    DIALECT_CLASSIC, /* one line */
    DIALECT_BINARY,  /* quiet gets, and a noop */
    DIALECT_META,    /* quiet mg with opaques, the workload's sets among them as quiet ms, and mn */
};

struct workload {
    const char *name;
    unsigned connections;
    unsigned depth; /* requests kept in flight on each connection */
    unsigned keys_per_get;
    unsigned value_size_min;
    unsigned value_size_max;
    unsigned key_count;
    unsigned requests_per_set;
    unsigned keys_per_miss; /* one key in this many is never stored; with 0, every get hits */
    bool is_skewed;         /* the nth key is used about 1/n as often as the first: Zipf's law */
    enum dialect dialect;
};

extern const struct workload workloads[];
extern const size_t workload_count;

/* NULL for an unknown name. */
const struct workload *workload_find(const char *name);
