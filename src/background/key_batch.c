#include "background/key_batch.h"

#include <stdlib.h>

#include "base/alloc.h"

/* Only the pages that keys are written to take any memory. */
#define CAPACITY (4U << 20)

bool key_batch_add(struct key_batch *batch, struct slice key, struct key_use use)
{
    if (!batch->bytes)
        batch->bytes = must(malloc(CAPACITY));
    if (batch->size + 1 + key.size + sizeof use > CAPACITY)
        return false;
    batch->bytes[batch->size] = (char)key.size;
    memcpy(put_slice(batch->bytes + batch->size + 1, key), &use, sizeof use);
    batch->size += 1 + key.size + sizeof use;
    batch->count++;
    return true;
}

struct slice key_batch_next(const struct key_batch *batch, size_t *offset)
{
    struct slice key = {batch->bytes + *offset + 1, (unsigned char)batch->bytes[*offset]};
    *offset += 1 + key.size + sizeof(struct key_use);
    return key;
}

struct key_use key_batch_use(struct slice key)
{
    struct key_use use;
    memcpy(&use, key.data + key.size, sizeof use);
    return use;
}

void key_batch_filter(struct key_batch *batch, bool (*keeps)(void *context, struct slice key),
                      void *context)
{
    size_t kept = 0;
    for (size_t start = 0, end = 0; start < batch->size; start = end) {
        if (keeps(context, key_batch_next(batch, &end))) {
            memmove(batch->bytes + kept, batch->bytes + start, end - start);
            kept += end - start;
        } else {
            batch->count--;
        }
    }
    batch->size = kept;
}

void key_batch_clear(struct key_batch *batch)
{
    free(batch->bytes);
    *batch = (struct key_batch){0};
}
