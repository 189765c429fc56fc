/* The order of a pool's zones for one key. It depends only on the key and the zones' names, so that
 * all proxies find the same leader, and a zone that comes or goes leaves the others' order alone.
 * Like placement, it is a stored format. Any thread. */
#pragma once

#include <stdint.h>

#include "base/slice.h"

struct config_pool;

/* Fills `order` with the zones' indexes, and returns how many there are. `first` is the first zone
 * of its pool. A pool without zones counts as one. */
unsigned zone_order(const struct config_pool *first, struct slice key, uint8_t *order);
