/* What one worker has done. Only that worker writes them, and any thread may read them. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "protocol/verb.h"

enum outcome {
    OUTCOME_HIT,
    OUTCOME_MISS,
    OUTCOME_OTHER,
    OUTCOME_FAILED, /* the server gave no reply */
    OUTCOME_COUNT,
};

struct counters {
    _Atomic uint64_t keys[VERB_COUNT][OUTCOME_COUNT];
    _Atomic uint64_t bytes_read;
    _Atomic uint64_t bytes_written;
};

static inline uint64_t counter_read(const _Atomic uint64_t *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

/* With one writer, this needs no locked instruction. */
static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, counter_read(counter) + amount, memory_order_relaxed);
}
