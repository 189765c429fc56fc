#include "latencies.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"

#define FIRST_CAPACITY 65536

void latencies_fini(struct latencies *latencies)
{
    free(latencies->samples);
}

void latencies_add(struct latencies *latencies, uint32_t microseconds)
{
    if (latencies->count == latencies->capacity) {
        latencies->capacity = latencies->capacity ? latencies->capacity * 2 : FIRST_CAPACITY;
        latencies->samples =
            must(reallocarray(latencies->samples, latencies->capacity, sizeof(uint32_t)));
    }
    latencies->samples[latencies->count++] = microseconds;
}

static int compare_samples(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a;
    uint32_t second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

uint32_t latencies_percentile(struct latencies *latencies, unsigned percent)
{
    assert(latencies->count > 0);
    qsort(latencies->samples, latencies->count, sizeof(uint32_t), compare_samples);
    return latencies->samples[(latencies->count * percent - 1) / 100];
}
