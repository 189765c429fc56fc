#include "route/bitmap.h"

#include <stdlib.h>
#include <xxhash.h>

#define BITS (UINT32_C(1) << 22)
#define WORDS (BITS / 64)

static bool has_words(struct bitmap *bitmap)
{
    if (bitmap_is_empty(bitmap))
        bitmap->words = calloc(WORDS, sizeof *bitmap->words);
    bitmap->matches_all |= !bitmap->words;
    return bitmap->words != NULL;
}

void bitmap_add(struct bitmap *bitmap, struct slice key)
{
    uint64_t hash = XXH3_64bits(key.data, key.size);
    for (int i = 0; i < 2 && has_words(bitmap); i++, hash >>= 32)
        bitmap->words[hash % BITS / 64] |= UINT64_C(1) << (hash % 64);
}

void bitmap_add_all(struct bitmap *bitmap, const struct bitmap *other)
{
    bitmap->matches_all |= other->matches_all;
    if (!other->words || !has_words(bitmap))
        return;
    for (size_t i = 0; i < WORDS; i++)
        bitmap->words[i] |= other->words[i];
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
