/* A strict memcached that shares no code with src/protocol. It aborts on any request to which some
 * version of memcached would not give exactly one reply. It stores nothing: an answer depends only
 * on the request, so that a client can tell what it is due. */
#pragma once

#include "fuzz.h"

/* A key that starts with this has a value of a megabyte. Base64 has no such letter. */
#define MODEL_HUGE '~'

/* Its slices are borrowed from the input. */
struct model_request {
    const struct model_verb *verb;
    struct slice keys; /* as on the wire; a get may have several */
    struct slice flags;
    struct slice value;
    size_t size;
};

enum model_outcome {
    MODEL_HIT,
    MODEL_MISS,
    MODEL_ERROR,
};

/* Returns false until the first request of `input` is whole. */
bool model_read(struct model_request *request, struct slice input);
bool model_is(const struct model_request *request, const char *name);
/* Adds the reply to `output`, with `cas` as the number of any item. For a get, the outcome is that
 * of its last key. */
enum model_outcome model_answer(const struct model_request *request, uint64_t cas,
                                struct bytes *output);
/* Adds the value that this key has, if it has one. */
void model_add_value(struct bytes *output, struct slice key);
/* A hash of verb, key and value. The sum over many requests is the same in any order, and however
 * their keys are grouped into gets. It is 0 for `version`, which the proxy may send unbidden. */
uint64_t model_digest(const struct model_request *request);
