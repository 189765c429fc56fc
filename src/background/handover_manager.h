/* Keeps the handovers that changes of placement leave behind, until their servers have been swept,
 * and takes them through their phases. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "background/handover_tally.h"
#include "base/address.h"

struct handover;
struct handover_manager;
struct router;
struct snapshot;
struct sweep;

/* `on_news` runs when handover_manager_has_change has become true. */
struct handover_manager *handover_manager_new(struct router *router, void (*on_news)(void *context),
                                              void *context);
/* After the router has stopped. */
void handover_manager_free(struct handover_manager *manager);

/* Gives its handovers to a snapshot that is about to be installed. Returns what that change begins,
 * for the log, or NULL. The caller frees it. Before the first snapshot, `previous` is NULL or that
 * of the pools' `previous` blocks, which was never installed. */
char *handover_manager_prepare(struct handover_manager *manager, struct snapshot *snapshot,
                               const struct snapshot *previous);
/* The same in a cluster, whose state has given the snapshot its handovers already. */
char *handover_manager_follow(struct handover_manager *manager, struct snapshot *snapshot,
                              const struct snapshot *previous);
/* For the coordinator: what is left of the settled snapshot's handover that began then, once the
 * servers that are done with are taken out. NULL if nothing is. */
const struct handover *handover_manager_remainder(struct handover_manager *manager, int64_t began);
/* Takes on the handovers of a saved snapshot, which is then the first `previous`. One that the
 * start begins is as if it had begun `lapse` ago. */
void handover_manager_resume(struct handover_manager *manager, const struct snapshot *saved,
                             int64_t lapse);
/* It has settled. */
void handover_manager_settle(struct handover_manager *manager);
/* Whether a phase has ended or a server been swept since handover_manager_prepare. */
bool handover_manager_has_change(const struct handover_manager *manager);

#define HANDOVER_RELEASES_MAX 16
#define HANDOVER_ADDRESS_SIZE 272

/* A server that has left its pools, and that this proxy has finished with. */
struct released_server {
    char name[SOCKET_ADDRESS_TEXT_SIZE];
    char address[HANDOVER_ADDRESS_SIZE]; /* as it was written */
    time_t time;
    bool is_swept;     /* otherwise its remaining keys were given up */
    uint64_t given_up; /* by the sweep */
};

struct handover_history {
    uint64_t begun;
    uint64_t abandoned; /* servers whose keys could not be swept */
    struct handover_tally tally;
    size_t release_count;
    struct released_server releases[HANDOVER_RELEASES_MAX]; /* the latest first */
};

const struct handover_history *handover_manager_history(const struct handover_manager *manager);
const struct sweep *handover_manager_sweep(const struct handover_manager *manager);
