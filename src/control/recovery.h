/* What a process takes over at its start: from `state_dir`, or from the program that it has
 * replaced. It decides how much of that still holds. The control thread only. */
#pragma once

#include <stdio.h>

#include "state/saved_map.h"

struct config_source;
struct loop;
struct publisher;
struct recorder;

/* Starts zeroed. */
struct recovery {
    /* These two are open if this program has replaced another. */
    FILE *state;
    FILE *clients;
    struct saved_map_reader reader;
};

/* Looks for what an upgrade has left. Call it before anything else opens a descriptor. */
void recovery_init(struct recovery *recovery);
void recovery_fini(struct recovery *recovery);

static inline bool recovery_is_upgrade(const struct recovery *recovery)
{
    return recovery->clients != NULL;
}

/* Gives the publisher its past, and its listeners and its DNS cache theirs. `ring_set` is about to
 * be served. */
void recovery_begin(struct recovery *recovery, struct loop *loop,
                    const struct config_source *source, struct ring_set *ring_set,
                    struct publisher *publisher, struct recorder *recorder);
/* Gives the workers the clients of an upgrade, once they have their first snapshot. */
void recovery_adopt_clients(struct recovery *recovery, struct publisher *publisher);
