/* A server map in a state's document: all that it takes to place keys as it did, whatever the file
 * says now. The control thread only. */
#pragma once

#include <jansson.h>

#include "route/server_map.h"

json_t *saved_map_write(const struct server_map *map, int64_t now);

struct saved_map_reader {
    int64_t now;
    size_t endpoint_count;
    const struct ring_set *donor; /* see ring_set_new */
    /* The entries by which its servers were discovered, for `found_by`. Starts empty. */
    struct config_server **entries;
    size_t entry_count;
};

/* Returns false, with nothing to finish, if it makes no sense. Its configuration is an outline. */
bool saved_map_read(struct server_map *map, const json_t *saved, struct saved_map_reader *reader);
/* Once no map that it has read is in use. */
void saved_map_reader_fini(struct saved_map_reader *reader);
