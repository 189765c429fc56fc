/* Lists one server's keys, on a connection of its own. A slow reader would stall the server, so
 * this reads at full speed. When its caller has no room for more, it hangs up, or reads on to the
 * end if that could crash the server. The control thread only. */
#pragma once

#include "background/key_batch.h"
#include "net/inquiry.h"

struct endpoint;
struct metadump_item;
struct server;

enum listing_result {
    LISTING_COMPLETE,
    LISTING_CUT_SHORT,
    LISTING_BUSY,    /* the server's crawler has another job */
    LISTING_REFUSED, /* it is switched off */
    LISTING_FAILED,
};

struct listing {
    struct inquiry inquiry;
    /* Gets none of mcring's own items. Returns false to cut the listing short. */
    bool (*on_key)(struct listing *listing, const struct metadump_item *item);
    /* Runs once, never inside listing_start. */
    void (*on_end)(struct listing *listing, enum listing_result result);
    char reason[160]; /* of the last three results */

    enum listing_result result; /* if it ended now */
    bool has_asked;             /* for the keys, which follows the reply to `version` */
    bool can_hang_up;           /* without harm to the server */
};

/* The caller sets the two functions. */
void listing_init(struct listing *listing, struct loop *loop);
/* Blocks for up to a second if a listing is under way on a server that a hang-up could crash. */
void listing_fini(struct listing *listing);
struct key_use listing_key_use(const struct metadump_item *item, const struct server *server);
void listing_start(struct listing *listing, const struct endpoint *endpoint);
