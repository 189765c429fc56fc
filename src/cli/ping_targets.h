/* The keys that `mcring ping` tries, and where it sends each. Main thread only. */
#pragma once

#include <stddef.h>

#include "base/address.h"

struct ping_target {
    struct address address;
    char *key;           /* NULL if there is a problem */
    const char *problem; /* or NULL */
    char *pool;          /* these two are NULL without a file */
    char *server;
};

struct ping_targets {
    struct ping_target *all;
    size_t count;
    bool logs_in; /* the caller sets this */
    struct ring_set *ring_set;
};

/* `targets` starts zeroed, and either text may be NULL. Returns EXIT_SUCCESS, or says what is wrong
 * and returns the status to exit with. Either way, ping_targets_fini follows. */
int ping_targets_init(struct ping_targets *targets, const char *path, const char *address);
void ping_targets_fini(struct ping_targets *targets);
