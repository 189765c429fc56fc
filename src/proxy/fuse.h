/* A get whose line has not been ended, so that the gets that follow it can join it. memcached makes
 * a system call for each get line, so this makes servers cheaper too. One thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct call;
struct request;

/* Starts zeroed. */
struct fuse {
    const struct call *first; /* NULL while no line is open */
    size_t size;
    int32_t exptime;
    uint64_t seen[16]; /* a Bloom filter of its calls' keys and callers */
};

/* Opens a line of `size` bytes for `call`, which has one key. */
void fuse_open(struct fuse *fuse, const struct call *call, const struct request *request,
               size_t size);
/* Counts `call` into the open line and returns true, if it may join. */
bool fuse_join(struct fuse *fuse, const struct call *call, const struct request *request);
