/* Keys packed one after another, up to a fixed size. The control thread only. */
#pragma once

#include <stdbool.h>

#include "base/slice.h"

/* Starts zeroed. */
struct key_batch {
    char *bytes;
    size_t size;
    size_t count;
};

/* Returns false if it is full. */
bool key_batch_add(struct key_batch *batch, struct slice key);
/* The key at `*offset`, which starts at 0 and is below `size`. Moves `*offset` past it. */
struct slice key_batch_next(const struct key_batch *batch, size_t *offset);
/* Frees its memory, and leaves it empty. */
void key_batch_clear(struct key_batch *batch);
