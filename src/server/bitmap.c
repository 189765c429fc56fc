#include "server/bitmap.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"

#define BITS (UINT64_C(64) * BITMAP_WORDS)

static uint64_t *words_of(struct bitmap *bitmap)
{
    if (!bitmap->words)
        bitmap->words = must_calloc(BITMAP_WORDS, sizeof *bitmap->words);
    return bitmap->words;
}

void bitmap_add(struct bitmap *bitmap, struct slice key)
{
    uint64_t hash = XXH3_64bits(key.data, key.size);
    for (int i = 0; i < 2 && !bitmap->matches_all; i++, hash >>= 32)
        words_of(bitmap)[hash % BITS / 64] |= UINT64_C(1) << (hash % 64);
}

void bitmap_add_all(struct bitmap *bitmap, const struct bitmap *other)
{
    bitmap->matches_all |= other->matches_all;
    for (size_t i = 0; other->words && !bitmap->matches_all && i < BITMAP_WORDS; i++)
        words_of(bitmap)[i] |= other->words[i];
}

bool bitmap_matches(const struct bitmap *bitmap, struct slice key)
{
    if (bitmap->matches_all || !bitmap->words)
        return bitmap->matches_all;
    uint64_t hash = XXH3_64bits(key.data, key.size);
    for (int i = 0; i < 2; i++, hash >>= 32) {
        if (!(bitmap->words[hash % BITS / 64] & UINT64_C(1) << (hash % 64)))
            return false;
    }
    return true;
}

void bitmap_clear(struct bitmap *bitmap)
{
    free(bitmap->words);
    *bitmap = (struct bitmap){0};
}
