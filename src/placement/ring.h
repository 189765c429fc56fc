/* Points on a circle of 32-bit hashes, and the search for the one that owns a hash. A ring never
 * changes once built, so any thread may read it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ring_point {
    uint32_t hash;
    uint16_t server;
} __attribute__((packed));

/* Hashes are spread evenly, so a hash itself says where to look. The points lie in order in a
 * table with half as many slots again, each in the slot that its hash scales to or as soon after
 * as there is room. A gap repeats the point that follows it. A search starts at the scaled hash
 * and nearly always ends in the same cache line, however large the ring. */
struct ring {
    struct ring_point *slots;
    size_t slot_count;
    uint32_t scale; /* the number of slots that a search can start at */
};

/* Takes `points`, at least one, from malloc. Of points with the same hash, the earliest in the
 * array owns it. Returns false when out of memory. */
bool ring_init(struct ring *ring, struct ring_point *points, size_t count);
/* The same, for points that own the hashes from their own up to the next point. Each is moved to
 * the end of its arc, so that ring_successor finds it. Of equal points, the latest owns the arc. */
bool ring_init_looking_back(struct ring *ring, struct ring_point *points, size_t count);
void ring_fini(struct ring *ring);

/* The server of the first point at or after `hash`, going round past the top. */
unsigned ring_successor(const struct ring *ring, uint32_t hash);
/* Starts to fetch the memory that ring_successor will read. */
void ring_prefetch(const struct ring *ring, uint32_t hash);
/* The end of the arc that holds `hash`: that same point's hash, or the top if that comes first. */
uint32_t ring_arc_end(const struct ring *ring, uint32_t hash);
/* The first server that `accepts` takes, going once round from `hash`, or -1. */
int ring_find(const struct ring *ring, uint32_t hash,
              bool (*accepts)(void *context, unsigned server), void *context);
