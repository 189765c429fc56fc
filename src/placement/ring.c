#include "placement/ring.h"

#include <assert.h>
#include <stdlib.h>

#include "base/inlining.h"

/* Slots that a search compares at once, with no branch to mispredict. */
#define WINDOW 4
/* Windows that it tries before it takes the points to be bunched, and bisects. */
#define WINDOWS_MAX 4

#define DIGIT_BITS 11
#define DIGIT_VALUES (1U << DIGIT_BITS)

/* One stable pass of a radix sort, on the digit at bit `shift`. */
static void sort_by_digit(const struct ring_point *from, struct ring_point *to, size_t count,
                          unsigned shift)
{
    uint32_t next[DIGIT_VALUES] = {0};
    for (size_t i = 0; i < count; i++)
        next[(from[i].hash >> shift) % DIGIT_VALUES]++;
    uint32_t start = 0;
    for (size_t digit = 0; digit < DIGIT_VALUES; digit++) {
        uint32_t size = next[digit];
        next[digit] = start;
        start += size;
    }
    for (size_t i = 0; i < count; i++)
        to[next[(from[i].hash >> shift) % DIGIT_VALUES]++] = from[i];
}

/* Takes `points`. Returns them in order of hash, or NULL when out of memory. */
static struct ring_point *sort_points(struct ring_point *points, size_t count)
{
    struct ring_point *sorted = calloc(count, sizeof *sorted);
    if (sorted) {
        sort_by_digit(points, sorted, count, 0);
        sort_by_digit(sorted, points, count, DIGIT_BITS);
        sort_by_digit(points, sorted, count, 2 * DIGIT_BITS);
    }
    free(points);
    return sorted;
}

static size_t first_slot(const struct ring *ring, uint32_t hash)
{
    return (size_t)(((uint64_t)hash * ring->scale) >> 32);
}

/* The slot of a point, given how many slots the points before it have used. */
static size_t slot_for(const struct ring *ring, uint32_t hash, size_t used)
{
    size_t slot = first_slot(ring, hash);
    return slot > used ? slot : used;
}

static size_t count_slots(const struct ring *ring, const struct ring_point *sorted, size_t count)
{
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        used = slot_for(ring, sorted[i].hash, used) + 1;
    return (used > ring->scale ? used : ring->scale) + WINDOW;
}

static void fill_slots(struct ring *ring, const struct ring_point *sorted, size_t count)
{
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        size_t slot = slot_for(ring, sorted[i].hash, used);
        while (used <= slot)
            ring->slots[used++] = sorted[i];
    }
    /* At least a window of these stops every search, and leads round to the lowest point. */
    while (used < ring->slot_count)
        ring->slots[used++] = (struct ring_point){UINT32_MAX, sorted[0].server};
}

bool ring_init(struct ring *ring, struct ring_point *points, size_t count)
{
    assert(count > 0 && count <= UINT32_MAX / 2);
    *ring = (struct ring){.scale = (uint32_t)(count + count / 2)};
    struct ring_point *sorted = sort_points(points, count);
    if (!sorted)
        return false;
    ring->slot_count = count_slots(ring, sorted, count);
    ring->slots = calloc(ring->slot_count, sizeof *ring->slots);
    if (ring->slots)
        fill_slots(ring, sorted, count);
    free(sorted);
    return ring->slots != NULL;
}

bool ring_init_looking_back(struct ring *ring, struct ring_point *points, size_t count)
{
    *ring = (struct ring){0};
    struct ring_point *sorted = sort_points(points, count);
    if (!sorted)
        return false;
    uint16_t before = sorted[count - 1].server;
    for (size_t i = 0; i < count; i++) {
        uint16_t own = sorted[i].server;
        sorted[i] = (struct ring_point){sorted[i].hash - 1, before};
        before = own;
    }
    return ring_init(ring, sorted, count);
}

void ring_fini(struct ring *ring)
{
    free(ring->slots);
}

static size_t bisect(const struct ring *ring, size_t low, uint32_t hash)
{
    size_t high = ring->slot_count - 1;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ring->slots[middle].hash < hash)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static ALWAYS_INLINE size_t successor_slot(const struct ring *ring, uint32_t hash)
{
    size_t slot = first_slot(ring, hash);
    for (unsigned tries = 0; tries < WINDOWS_MAX; tries++) {
        const struct ring_point *window = &ring->slots[slot];
        size_t below = (size_t)(window[0].hash < hash) + (size_t)(window[1].hash < hash) +
                       (size_t)(window[2].hash < hash) + (size_t)(window[3].hash < hash);
        slot += below;
        if (below < WINDOW)
            return slot;
    }
    return bisect(ring, slot, hash);
}

void ring_prefetch(const struct ring *ring, uint32_t hash)
{
    const struct ring_point *window = &ring->slots[first_slot(ring, hash)];
    __builtin_prefetch(window);
    __builtin_prefetch(window + WINDOW - 1);
}

ALWAYS_INLINE unsigned ring_successor(const struct ring *ring, uint32_t hash)
{
    return ring->slots[successor_slot(ring, hash)].server;
}

uint32_t ring_arc_end(const struct ring *ring, uint32_t hash)
{
    return ring->slots[successor_slot(ring, hash)].hash;
}

int ring_find(const struct ring *ring, uint32_t hash,
              bool (*accepts)(void *context, unsigned server), void *context)
{
    size_t slot = successor_slot(ring, hash);
    int refused = -1;
    for (size_t step = 0; step < ring->slot_count; step++) {
        unsigned server = ring->slots[slot].server;
        if ((int)server != refused && accepts(context, server))
            return (int)server;
        refused = (int)server;
        slot = slot + 1 < ring->slot_count ? slot + 1 : 0;
    }
    return -1;
}
