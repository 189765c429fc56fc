#include "control/key_batch.h"

#include <stdlib.h>

#define CAPACITY_LEAST 4096
#define CAPACITY_MAX (4U << 20)

bool key_batch_add(struct key_batch *batch, struct slice key)
{
    if (batch->size + 1 + key.size > batch->capacity) {
        size_t capacity = batch->capacity > 0 ? 2 * batch->capacity : CAPACITY_LEAST;
        char *bytes = capacity <= CAPACITY_MAX ? realloc(batch->bytes, capacity) : NULL;
        if (!bytes)
            return false;
        batch->bytes = bytes;
        batch->capacity = capacity;
    }
    batch->bytes[batch->size] = (char)key.size;
    put_slice(batch->bytes + batch->size + 1, key);
    batch->size += 1 + key.size;
    batch->count++;
    return true;
}

struct slice key_batch_next(const struct key_batch *batch, size_t *offset)
{
    struct slice key = {batch->bytes + *offset + 1, (unsigned char)batch->bytes[*offset]};
    *offset += 1 + key.size;
    return key;
}

void key_batch_clear(struct key_batch *batch)
{
    free(batch->bytes);
    *batch = (struct key_batch){0};
}
