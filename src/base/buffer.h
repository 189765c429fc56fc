/* Bytes that wait to be parsed or sent. An empty buffer holds no memory. One thread. */
#pragma once

#include <stddef.h>
#include <sys/uio.h>

#include "base/slice.h"

struct heap;

/* One run of bytes, from `start` to `end` of `data`. */
struct block {
    struct block *next;
    size_t capacity;
    size_t start;
    size_t end;
    char data[];
};

/* A block that holds `bytes`, with a capacity of at least `capacity`. When out of memory, it
 * returns NULL for a block over 64 KB, and exits for a smaller one. */
struct block *block_new(struct heap *heap, struct slice bytes, size_t capacity);
/* Freeing NULL does nothing. */
void block_free(struct heap *heap, struct block *block);

static inline struct slice block_bytes(const struct block *block)
{
    return (struct slice){block->data + block->start, block->end - block->start};
}

/* A queue of bytes. Starts zeroed. */
struct buffer {
    struct block *first;
    struct block *last;
    size_t size;
};

/* Room for `size` bytes in one piece, or NULL as from block_new. */
char *buffer_reserve(struct buffer *buffer, struct heap *heap, size_t size);
/* Adds what was written, up to `end`, in the room last reserved. */
void buffer_commit(struct buffer *buffer, const char *end);
/* Takes `block`, and copies nothing. */
void buffer_link(struct buffer *buffer, struct block *block);

/* Describes the front of the queue in at most `limit` parts, and returns how many. */
size_t buffer_peek(const struct buffer *buffer, struct iovec *parts, size_t limit);
/* Removes the first `size` bytes, which must exist. */
void buffer_drop(struct buffer *buffer, struct heap *heap, size_t size);
