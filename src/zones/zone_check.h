/* Looks at one zone after a write has been answered, in case another proxy's write of the key has
 * crossed it. The router's thread only. */
#pragma once

#include "zones/zone_key.h"

/* The zones may differ. `leader` is the lineage of the one that led the write. */
typedef void zone_check_failed(struct zone_key *key, uint64_t leader);

struct zone_check_plan {
    struct zone_place place;
    uint64_t cas; /* that the zone should have, or 0 if it should lack the key */
    uint64_t leader;
    zone_check_failed *on_failure;
};

void zone_check_start(struct zone_key *key, struct zone_check_plan plan);
