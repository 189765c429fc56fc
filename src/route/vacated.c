#include "route/vacated.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"

/* An entry is a key's hash, with a time in place of the bits that chose the entry. */
#define ENTRIES (1U << 14)
#define TICK (SECOND / 16)
#define LIFETIME_TICKS 16

struct vacated {
    _Atomic uint64_t entries[ENTRIES];
};

/* Listeners can have different destinations for one key. XXH3's seed would not do for that: a short
 * key has the same hash as its neighbour has under the next seed. */
static uint64_t hash_of(const struct destination *destination, struct slice key)
{
    uint64_t parts[] = {XXH3_64bits(key.data, key.size), (uint64_t)destination->home};
    for (unsigned i = 0; i < destination->other_count; i++)
        parts[1] = parts[1] * 1000003 + (uint64_t)destination->others[i].endpoint + 1;
    return XXH3_64bits(parts, sizeof parts);
}

struct vacated *vacated_new(void)
{
    return must_calloc(1, sizeof(struct vacated));
}

void vacated_add(struct vacated *vacated, const struct destination *destination, struct slice key,
                 int64_t now)
{
    uint64_t hash = hash_of(destination, key);
    vacated->entries[hash % ENTRIES] = hash - hash % ENTRIES + (uint64_t)(now / TICK) % ENTRIES;
}

bool vacated_has(const struct vacated *vacated, const struct destination *destination,
                 struct slice key, int64_t now)
{
    uint64_t hash = hash_of(destination, key);
    uint64_t entry = vacated->entries[hash % ENTRIES];
    /* The thread that made the entry may have read the clock a tick later than this one. */
    uint64_t age = ((uint64_t)(now / TICK) + 1 - entry) % ENTRIES;
    return entry / ENTRIES == hash / ENTRIES && age <= LIFETIME_TICKS;
}
