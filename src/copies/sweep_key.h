/* The operation by which the sweep takes one key off a server. The router's thread only. */
#pragma once

#include "copies/router.h"

enum sweep_key_action {
    SWEEP_KEY_MOVE,
    SWEEP_KEY_RESOLVE, /* the same, for a key that has been in both places for a while */
    SWEEP_KEY_DISCARD,
};

/* `parent` has the key. Its reply is REPLY_OK, or REPLY_DELETED if a usable copy was discarded,
 * REPLY_EXISTS for a key that is in both places, REPLY_NOT_STORED for one that its home refused,
 * and NULL after a failure. */
void sweep_key_start(struct router *router, struct call *parent,
                     const struct destination *destination, int source,
                     enum sweep_key_action action);
