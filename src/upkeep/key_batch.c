#include "upkeep/key_batch.h"

#include <stdlib.h>

/* Only the pages that keys are written to take any memory. */
#define CAPACITY (4U << 20)

bool key_batch_add(struct key_batch *batch, struct slice key)
{
    if (!batch->bytes)
        batch->bytes = malloc(CAPACITY);
    if (!batch->bytes || batch->size + 1 + key.size > CAPACITY)
        return false;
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
