/* Judges whether a key that nobody has asked for is worth what its new home would evict for it. It
 * goes by the servers' `stats`, `stats slabs` and `stats items`. The control thread only. */
#pragma once

#include <stdbool.h>

#include "background/key_batch.h"

struct rooms;
struct router;

enum room_verdict {
    ROOM_ENOUGH,
    ROOM_UNKNOWN, /* ask again soon */
    ROOM_NONE,    /* what the server would evict is of more use */
    ROOM_REFUSED, /* the server is full, and evicts nothing */
};

struct rooms *rooms_new(struct router *router);
/* After the router has stopped. */
void rooms_free(struct rooms *rooms);
/* A snapshot has settled. */
void rooms_review(struct rooms *rooms);

enum room_verdict rooms_judge(struct rooms *rooms, int endpoint, struct key_use use);
/* A key that got ROOM_ENOUGH is being moved there. */
void rooms_take(struct rooms *rooms, int endpoint, struct key_use use);
