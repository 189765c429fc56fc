/* The pools' `previous` blocks: where the keys were before this process started. The control thread
 * only. */
#pragma once

#include <stdbool.h>

struct config;
struct ring_set;
struct snapshot;

/* `ring_set` with the servers and placements of the blocks whose `until` is still to come. NULL if
 * there are none. The caller releases it. */
struct ring_set *previous_derive(const struct ring_set *ring_set);
/* For a snapshot of that ring set. */
void previous_warn_of_unresolved(const struct snapshot *snapshot);
/* For a reload. Both are as written. Returns whether it has warned. */
bool previous_warn_of_changes(const struct config *before, const struct config *after);
