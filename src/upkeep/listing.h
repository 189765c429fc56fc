/* Lists one server's keys, on a connection of its own. A slow reader would stall the server, so
 * this reads at full speed, and hangs up when its owner has no room for more. The control thread
 * only. */
#pragma once

#include "net/stream.h"

struct endpoint;

enum listing_result {
    LISTING_COMPLETE,
    LISTING_CUT_SHORT,
    LISTING_BUSY,    /* the server's crawler has another job */
    LISTING_REFUSED, /* it is switched off */
    LISTING_FAILED,
};

struct listing {
    struct stream stream;
    struct event *timer;
    /* Returns false to cut the listing short. */
    bool (*on_key)(struct listing *listing, struct slice key);
    /* Runs once, never inside listing_start. */
    void (*on_end)(struct listing *listing, enum listing_result result);
    char reason[160]; /* of the last three results */
};

/* The caller sets the two functions. */
void listing_init(struct listing *listing, struct loop *loop);
void listing_fini(struct listing *listing);
void listing_start(struct listing *listing, const struct endpoint *endpoint);
