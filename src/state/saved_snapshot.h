/* A snapshot in a state's document: its servers, its server map and its handovers. One that is read
 * back is never installed. It stands in for the previous snapshot at the start, so that a restart
 * is handled as a reload is. The control thread only. */
#pragma once

#include "route/snapshot.h"
#include "state/saved_map.h"
#include "state/saved_server.h"

/* `risks` is by endpoint, or NULL to write the journals exactly; see saved_server_write. */
json_t *saved_snapshot_write(const struct snapshot *snapshot, const struct server_risk *risks);

/* `plan` gives the routers, the stats, the journals' budget, and the ring set that is about to be
 * served. The caller sets `reader->now`, and finishes `reader`. NULL if it makes no sense. */
struct snapshot *saved_snapshot_read(const json_t *saved, const struct snapshot_plan *plan,
                                     struct saved_map_reader *reader);
