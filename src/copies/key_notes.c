#include "copies/key_notes.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"

/* An entry is a note's hash, with a time in place of the bits that chose the entry. */
#define ENTRIES (1U << 14)
#define TICK (SECOND / 16)
#define LIFETIME_TICKS 16

struct key_notes {
    _Atomic uint64_t entries[ENTRIES];
};

/* A note holds for one snapshot, in which listeners can have different destinations for one key.
 * XXH3's seed would not do for that: a short key has the hash of its neighbour under the next seed.
 */
static uint64_t hash_of(const struct snapshot *snapshot, const struct destination *destination,
                        struct slice key, enum key_note note)
{
    uint64_t parts[] = {XXH3_64bits(key.data, key.size), snapshot->number << 1 | note,
                        (uint64_t)destination->home};
    for (unsigned i = 0; i < destination->other_count; i++)
        parts[2] = parts[2] * 1000003 + (uint64_t)destination->others[i].endpoint + 1;
    return XXH3_64bits(parts, sizeof parts);
}

struct key_notes *key_notes_new(void)
{
    return must_calloc(1, sizeof(struct key_notes));
}

void key_notes_add(struct key_notes *notes, const struct snapshot *snapshot,
                   const struct destination *destination, struct slice key, enum key_note note,
                   int64_t now)
{
    uint64_t hash = hash_of(snapshot, destination, key, note);
    notes->entries[hash % ENTRIES] = hash - hash % ENTRIES + (uint64_t)(now / TICK) % ENTRIES;
}

bool key_notes_has(const struct key_notes *notes, const struct snapshot *snapshot,
                   const struct destination *destination, struct slice key, enum key_note note,
                   int64_t now)
{
    uint64_t hash = hash_of(snapshot, destination, key, note);
    uint64_t entry = notes->entries[hash % ENTRIES];
    /* The thread that made the entry may have read the clock a tick later than this one. */
    uint64_t age = ((uint64_t)(now / TICK) + 1 - entry) % ENTRIES;
    return entry / ENTRIES == hash / ENTRIES && age <= LIFETIME_TICKS;
}
