/* The part of a status that tells how far handover has come. The control thread only. */
#pragma once

#include "background/handover_manager.h"
#include "background/sweep.h"

struct config_pool;
struct config_server;
struct status;
struct status_pool;

/* A server that may still hold keys that are no longer its own. */
struct status_owner {
    const struct config_pool *pool; /* that it was in, which may itself be gone */
    const struct config_server *config;
    const char *resolved;
    bool is_removed;  /* no pool lists it now */
    bool is_draining; /* it is removed, but the file has it with `drain` */
    struct sweep_progress sweep;
};

struct status_handover {
    uint64_t begun;
    uint64_t abandoned;
    counter losses[SWEEP_LOSS_COUNT];
    struct handover_tally tally;
    struct status_owner *owners;
    size_t owner_count;
    const struct released_server *releases[HANDOVER_RELEASES_MAX]; /* the latest first */
    size_t release_count;
};

/* Of the zones from `first` on, the one whose handover is least far on, which speaks for the pool.
 * For a pool without zones, the pool. */
const struct status_pool *status_handover_hindmost(const struct status_pool *first);

/* Fills status->handover, and the phases of the pools. */
void status_handover_gather(struct status *status, const struct snapshot *snapshot,
                            const struct handover_manager *manager);
