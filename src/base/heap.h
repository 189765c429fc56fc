/* The memory that grows with traffic. It is counted, for limits.memory, and recycled by size, so
 * that a steady load calls malloc for nothing. One thread. */
#pragma once

#include <stddef.h>

#define HEAP_CLASSES 61

/* Starts zeroed. */
struct heap {
    size_t used;
    size_t peak; /* of `used`, since the last heap_trim */
    size_t spare;
    struct heap_spare *spares[HEAP_CLASSES];
};

/* How many bytes a request for `size` really gets. */
size_t heap_round(size_t size);
/* Exits when out of memory. */
void *heap_get(struct heap *heap, size_t size) __attribute__((returns_nonnull));
/* For a size that a peer chose. Returns NULL when out of memory. */
void *heap_try_get(struct heap *heap, size_t size);
/* `size` is what was asked for, or its heap_round. */
void heap_put(struct heap *heap, void *memory, size_t size);
/* Gives what is not in use back to the system. */
void heap_trim(struct heap *heap);
