/* A batch of requests outgrows the processor's nearest caches, and a sleep empties them. The data
 * path therefore asks for the next key's memory while it works on this one's. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CACHE_LINE 64

/* Covers a small object: a slot with its key, or a short reply. `object` may be NULL, or smaller.
 */
static inline void prefetch(const void *object)
{
#pragma GCC unroll 5
    for (size_t line = 0; line < 5; line++) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        __builtin_prefetch((const void *)((uintptr_t)object + line * CACHE_LINE));
}
