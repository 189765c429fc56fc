/* The gets that wait to go to one server as a single line. memcached makes a system call for each
 * get line, so this makes servers cheaper too. Other callers' requests for other keys go ahead of
 * the line rather than end it.
 *
 * Gets of one key share a place in the line. That is never stale: the line has not been sent, and
 * any other request for the key ends it. One thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/slice.h"

struct call;
struct call_queue;
struct request;
struct stream;

#define GET_BATCH_FILTER_WORDS 32

/* Starts zeroed. */
struct get_batch {
    struct call *first; /* NULL while no line is open */
    struct call *last;
    size_t size; /* of the keys, each with a space before it */
    int32_t exptime;
    unsigned count;
    unsigned shared_count;
    /* Bloom filters of its calls' keys, and of their callers. */
    uint64_t keys[GET_BATCH_FILTER_WORDS];
    uint64_t callers[GET_BATCH_FILTER_WORDS];
};

/* Adds `call`, a get of one key, and returns true, if it may join the line. An empty line takes
 * any. */
bool get_batch_join(struct get_batch *batch, struct call *call, const struct request *request);
/* Whether a request that is no get may be sent before the line. */
bool get_batch_lets_pass(const struct get_batch *batch, const struct call *call,
                         const struct request *request);
/* Writes the line, moves its calls to `queue`, and leaves the batch empty. */
void get_batch_write(struct get_batch *batch, struct stream *stream, struct call_queue *queue);
