/* Takes some of the keys of running servers, and changes nothing on them. It blocks. Main thread
 * only. */
#pragma once

#include <stddef.h>

#include "base/address.h"
#include "base/slice.h"
#include "config/config.h"

struct sample {
    const struct config_pool *pool;
    struct socket_address *targets; /* where each of its servers was looked for */
    size_t servers_failed;
    size_t servers_with_keys;
    struct sample_key {
        struct slice key;
        unsigned server; /* where it was found */
    } * keys;            /* sorted */
    size_t key_count;
};

/* Says on standard error which servers gave no keys, and why. `dns` is the setting `resolver`.
 * Returns false, with nothing to free, if it could try none. */
bool sample_init(struct sample *sample, const struct config_pool *pool,
                 const struct socket_address *dns);
void sample_fini(struct sample *sample);

/* How many different keys there are. Keys that share a tag, or what precedes a stop, count once. */
size_t sample_count_distinct(const struct sample *sample, const char *hash_tag,
                             const char *hash_stop);
