/* The steps that bring a key home from the other servers of its destination: fetch it, add it at
 * home, remove the old copy by its CAS, and undo the add if that copy had changed. Of two proxies
 * that move one key, the add lets one through, and the other waits for it. The router's thread
 * only.
 */
#pragma once

#include "proxy/look.h"

enum move_result {
    MOVE_NOTHING, /* no other server had the key */
    MOVE_DONE,
    MOVE_TWICE, /* its home has it too */
    MOVE_STAYS, /* it cannot be copied, its home refused it, or another proxy is writing it */
    MOVE_UNSURE /* a server failed */
};

/* What to do with a key that its home has too. */
enum move_conflict {
    MOVE_KEEPS_BOTH,
    MOVE_WAITS, /* for another proxy to finish moving it, and then keeps the home's */
    MOVE_KEEPS_HOME,
    MOVE_KEEPS_NEITHER,
};

struct mover {
    struct looker looker;
    enum move_conflict conflict; /* its creator sets this */

    errand_step *then;
    enum move_result result;
    bool was_refused;
    bool has_discarded;
    uint64_t old_cas;
    uint64_t new_cas;
};

/* Needs the key's lock and a clean home. `then` runs with `is_home_clean` false if the home failed.
 * For a write, unless the key stays, every readable server ends without it or has it in its
 * journal.
 */
void move_home(struct mover *mover, errand_step *then);

enum move_job {
    MOVE_JOB_BRING,
    MOVE_JOB_SETTLE, /* the same, for a key that has been in both places for a while */
    MOVE_JOB_DISCARD,
};

/* An errand that takes the key of `owner` off the server `source`. Its reply is REPLY_OK, or
 * REPLY_DELETED if a usable copy was discarded, REPLY_EXISTS for a key that is in both places,
 * REPLY_NOT_STORED for one that its home refused, and NULL after a failure. Returns false when out
 * of memory. */
bool move_start(struct router *router, struct call *owner, const struct destination *destination,
                int source, enum move_job job);
