/* Keeps the eras that changes of placement leave behind, until their servers have been swept, and
 * takes them through their phases. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "base/address.h"

struct handover;
struct router;
struct routing;
struct sweep;

/* `on_news` runs when handover_has_change has become true. */
struct handover *handover_new(struct router *router, void (*on_news)(void *context), void *context);
/* After the router has stopped. */
void handover_free(struct handover *handover);

/* Gives its eras to a routing that is about to be installed. Returns what that change begins, for
 * the log, or NULL. The caller frees it. Before the first routing, `previous` is NULL or that of
 * the pools' `previous` blocks, which was never installed. */
char *handover_prepare(struct handover *handover, struct routing *routing,
                       const struct routing *previous);
/* It has settled. */
void handover_settle(struct handover *handover);
/* Whether a phase has ended or a server been swept since handover_prepare. */
bool handover_has_change(const struct handover *handover);

#define HANDOVER_RELEASES_MAX 16
#define HANDOVER_ADDRESS_SIZE 272

/* A server that has left its pools, and that this proxy has finished with. */
struct handover_release {
    char name[SOCKET_ADDRESS_TEXT_SIZE];
    char address[HANDOVER_ADDRESS_SIZE]; /* as it was written */
    time_t time;
    bool is_swept;     /* otherwise its remaining keys were given up */
    uint64_t given_up; /* by the sweep */
};

struct handover_history {
    uint64_t begun;
    uint64_t abandoned; /* servers whose keys could not be swept */
    size_t release_count;
    struct handover_release releases[HANDOVER_RELEASES_MAX]; /* the latest first */
};

const struct handover_history *handover_history(const struct handover *handover);
const struct sweep *handover_sweep(const struct handover *handover);
