/* Keys packed one after another, up to a fixed size. The control thread only. */
#pragma once

#include <stdbool.h>

#include "base/slice.h"

#define KEY_USE_SIZE_MAX ((1U << 25) - 1)
#define KEY_USE_CLASS_MAX 63U

/* What a listing says of how a key is used. */
struct key_use {
    uint32_t last_access; /* Unix time, by the proxy's clock */
    unsigned size : 25;
    unsigned slab_class : 6;
    bool was_fetched : 1;
};

/* Starts zeroed. */
struct key_batch {
    char *bytes;
    size_t size;
    size_t count;
};

/* Returns false if it is full. */
bool key_batch_add(struct key_batch *batch, struct slice key, struct key_use use);
/* The key at `*offset`, which starts at 0 and is below `size`. Moves `*offset` past it. */
struct slice key_batch_next(const struct key_batch *batch, size_t *offset);
/* `key` is one that key_batch_next gave. */
struct key_use key_batch_use(struct slice key);
void key_batch_filter(struct key_batch *batch, bool (*keeps)(void *context, struct slice key),
                      void *context);
/* Frees its memory, and leaves it empty. */
void key_batch_clear(struct key_batch *batch);
