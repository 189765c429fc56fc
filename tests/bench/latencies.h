/* Every request's time to its reply, kept whole so that percentiles are exact. Main thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* All zeros is an empty list. */
struct latencies {
    uint32_t *samples; /* microseconds */
    size_t count;
    size_t capacity;
};

void latencies_fini(struct latencies *latencies);
void latencies_add(struct latencies *latencies, uint32_t microseconds);
/* By nearest rank. There must be a sample. Reorders the samples. */
uint32_t latencies_percentile(struct latencies *latencies, unsigned percent);
