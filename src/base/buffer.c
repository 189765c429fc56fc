#include "base/buffer.h"

#include "base/heap.h"
#include "base/inlining.h"

/* Each block is as large as the queue so far, a few times over, within these bounds. */
#define BLOCK_LEAST (2048 - sizeof(struct block))
#define BLOCK_MOST (32768 - sizeof(struct block))
/* Only a peer's value or line makes a block larger than this. */
#define BLOCK_SMALL (64U << 10)

ALWAYS_INLINE struct block *block_new(struct heap *heap, struct slice bytes, size_t capacity)
{
    size_t size =
        heap_round(sizeof(struct block) + (capacity > bytes.size ? capacity : bytes.size));
    struct block *block = size > BLOCK_SMALL ? heap_try_get(heap, size) : heap_get(heap, size);
    if (block) {
        *block = (struct block){.capacity = size - sizeof *block, .end = bytes.size};
        put_slice(block->data, bytes);
    }
    return block;
}

ALWAYS_INLINE void block_free(struct heap *heap, struct block *block)
{
    if (block)
        heap_put(heap, block, sizeof *block + block->capacity);
}

void buffer_link(struct buffer *buffer, struct block *block)
{
    if (buffer->last)
        buffer->last->next = block;
    else
        buffer->first = block;
    buffer->last = block;
    buffer->size += block->end - block->start;
}

char *buffer_reserve(struct buffer *buffer, struct heap *heap, size_t size)
{
    struct block *block = buffer->last;
    if (!block || block->capacity - block->end < size) {
        size_t capacity = BLOCK_LEAST + 4 * buffer->size;
        if (capacity > BLOCK_MOST)
            capacity = BLOCK_MOST;
        block = block_new(heap, SLICE(""), size > capacity ? size : capacity);
        if (!block)
            return NULL;
        buffer_link(buffer, block);
    }
    return block->data + block->end;
}

void buffer_commit(struct buffer *buffer, const char *end)
{
    struct block *block = buffer->last;
    size_t added = (size_t)(end - block->data) - block->end;
    block->end += added;
    buffer->size += added;
}

size_t buffer_peek(const struct buffer *buffer, struct iovec *parts, size_t limit)
{
    size_t count = 0;
    for (struct block *block = buffer->first; block && count < limit; block = block->next)
        parts[count++] = (struct iovec){block->data + block->start, block->end - block->start};
    return count;
}

void buffer_drop(struct buffer *buffer, struct heap *heap, size_t size)
{
    buffer->size -= size;
    while (buffer->first && size >= buffer->first->end - buffer->first->start) {
        struct block *block = buffer->first;
        size -= block->end - block->start;
        buffer->first = block->next;
        block_free(heap, block);
    }
    if (buffer->first)
        buffer->first->start += size;
    else
        buffer->last = NULL;
}
