/* Keeps writes to pools with zones from spanning a change that gives keys to another pool, gives a
 * server to another zone, or makes a pool a plain one. Such a write takes several calls, and would
 * miss the copy that has changed places between them. The control thread only. */
#pragma once

#include "copies/key_locks.h"

struct config;
struct router;

struct write_pause {
    struct router *router;
    void (*on_begun)(void *context);
    void *context;

    struct claim claim;
    enum {
        PAUSE_NONE,
        PAUSE_WANTED,
        PAUSE_BEGUN,
    } state;
};

/* Whether the file `next` may replace `served` now. If not, `on_begun` runs once it may. */
bool write_pause_admits(struct write_pause *pause, const struct config *served,
                        const struct config *next);
/* The same for any change. */
bool write_pause_begin(struct write_pause *pause);
/* Lets writes go on, if they have been stopped. */
void write_pause_end(struct write_pause *pause);
