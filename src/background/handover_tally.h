/* The counts of the latest handover. Handovers that overlap count as one. The control thread only.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "server/stats.h"

struct snapshot;

struct owner_count {
    size_t ever;
    size_t left; /* to be swept */
};

/* Starts zeroed. */
struct handover_tally {
    int64_t began; /* by clock_now, or 0 before the first */
    int64_t ended; /* or 0 */
    struct owner_count owners;
    struct owner_count removed; /* those of them that no pool lists */
    uint64_t keys_before[OLD_COPY_COUNT];
    uint64_t keys[OLD_COPY_COUNT]; /* as of the latest call */
};

/* For each snapshot, once it has its handovers. A further call brings `keys` up to date. */
void handover_tally_follow(struct handover_tally *tally, const struct snapshot *snapshot);
