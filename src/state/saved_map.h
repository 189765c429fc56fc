/* A server map in a state's document: an outline of its configuration, and each server's endpoint.
 * The control thread only. */
#pragma once

#include "route/server_map.h"
#include "state/saved_outline.h"

json_t *saved_map_write(const struct server_map *map, int64_t now);
/* Returns false, with nothing to finish, if it makes no sense. */
bool saved_map_read(struct server_map *map, const json_t *saved, struct saved_map_reader *reader);
