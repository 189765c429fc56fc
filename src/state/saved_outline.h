/* All that it takes to place keys as a configuration did, in JSON. It is a stored format, both in a
 * state's document and in etcd. The control thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct config;
struct ring_set;

json_t *saved_outline_write(const struct config *config, int64_t now);

struct saved_map_reader {
    int64_t now;
    size_t endpoint_count;        /* these two are for saved_map_read */
    const struct ring_set *donor; /* see ring_set_new */
    /* The entries by which its servers were discovered, for `found_by`. Starts empty. */
    struct config_server **entries;
    size_t entry_count;
};

/* For config_outline_free. NULL if it makes no sense. */
struct config *saved_outline_read(const json_t *saved, struct saved_map_reader *reader);
/* Whether a listener or a route may name it. `least` is the lowest number that stands for none. */
bool saved_outline_has_pool(const struct config *config, int64_t pool, int least);
/* Once nothing that it has read is in use. */
void saved_map_reader_fini(struct saved_map_reader *reader);
