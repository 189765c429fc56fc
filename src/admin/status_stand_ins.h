/* Who has the keys of the servers that are out, by a sample of keys. The control thread only. */
#pragma once

#include <jansson.h>

struct snapshot;

/* An array with an entry for each server of the pool or zone: null if nobody stands in for it, or
 * else a list of those who do. That may lack some in a large pool. */
json_t *status_stand_ins(const struct snapshot *snapshot, unsigned pool);
