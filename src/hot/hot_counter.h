/* Finds the keys that are read most, in a fixed space. Each bucket is a summary by Misra and Gries:
 * a key that finds no place takes one read off each of the others. One thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HOT_COUNTER_BUCKETS 2048
#define HOT_COUNTER_WAYS 4
/* This many reads within a second make a key hot. */
#define HOT_READS 32

/* Starts zeroed. */
struct hot_counter {
    struct hot_count {
        int64_t since;
        uint32_t tag;
        uint32_t reads; /* 0 for a free place */
    } buckets[HOT_COUNTER_BUCKETS][HOT_COUNTER_WAYS];
};

/* Counts a read. Returns true, and starts again, each time that the key proves hot. */
bool hot_counter_add(struct hot_counter *counter, uint64_t hash, int64_t now);
