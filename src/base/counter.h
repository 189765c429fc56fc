/* Counts that one thread writes and any thread reads. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* Bucket `i` holds durations up to LATENCY_FIRST << i microseconds, and the last holds the rest. */
#define LATENCY_FIRST 64
#define LATENCY_BUCKETS 18

typedef _Atomic uint64_t counter;

struct latencies {
    counter sum; /* microseconds */
    counter buckets[LATENCY_BUCKETS];
};

static inline uint64_t counter_read(const counter *count)
{
    return atomic_load_explicit(count, memory_order_relaxed);
}

static inline void counter_set(counter *count, uint64_t value)
{
    atomic_store_explicit(count, value, memory_order_relaxed);
}

/* With one writer, this needs no locked instruction. */
static inline void counter_add(counter *count, uint64_t amount)
{
    counter_set(count, counter_read(count) + amount);
}

static inline void latencies_add(struct latencies *latencies, uint64_t duration)
{
    uint64_t steps = (duration - (duration > 0)) / LATENCY_FIRST;
    unsigned bucket = steps == 0 ? 0 : 64 - (unsigned)__builtin_clzll(steps);
    counter_add(&latencies->buckets[bucket < LATENCY_BUCKETS ? bucket : LATENCY_BUCKETS - 1], 1);
    counter_add(&latencies->sum, duration);
}

/* Adds one struct that holds nothing but counters to another. */
#define COUNTERS_ADD(total, part)                                                                  \
    counters_add((counter *)(total), (const counter *)(part), sizeof *(part) / sizeof(counter))

static inline void counters_add(counter *total, const counter *part, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        counter_add(&total[i], counter_read(&part[i]));
}
