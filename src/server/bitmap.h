/* A set of keys in 512 KB, which also matches some others: 1% of them once it has 200,000 keys, and
 * 14% with a million. It is a Bloom filter. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"

/* Its size and its hashes are part of a saved state's format. */
#define BITMAP_WORDS (UINT32_C(1) << 16)

/* Starts zeroed. */
struct bitmap {
    uint64_t *words; /* or NULL */
    bool matches_all;
};

static inline bool bitmap_is_empty(const struct bitmap *bitmap)
{
    return !bitmap->words && !bitmap->matches_all;
}

void bitmap_add(struct bitmap *bitmap, struct slice key);
void bitmap_add_all(struct bitmap *bitmap, const struct bitmap *other);
bool bitmap_matches(const struct bitmap *bitmap, struct slice key);
/* Frees its memory. */
void bitmap_clear(struct bitmap *bitmap);
