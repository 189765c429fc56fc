/* The steps that bring a key home from the other servers of its destination: fetch it, add it at
 * home, remove the old copy by its CAS, and undo the add if that copy had changed. The router's
 * thread only. */
#pragma once

#include "proxy/errand.h"

enum move_result {
    MOVE_NOTHING, /* no other server had the key */
    MOVE_DONE,
    MOVE_TWICE, /* its home has it too */
    MOVE_UNSURE /* a server failed */
};

struct mover {
    struct errand errand;
    /* Its creator sets these two. */
    unsigned other;      /* of the destination: the one that is being visited */
    bool distrusts_home; /* a key that its home has too is deleted in both places */

    errand_step *then;
    bool must_vacate;
    enum move_result result;
    uint64_t old_cas;
    uint64_t new_cas;
};

/* Needs the key's lock and a clean home. `then` runs with `is_home_clean` false if the home failed.
 * With `must_vacate`, every readable server ends without the key or has it in its journal. */
void move_home(struct mover *mover, bool must_vacate, errand_step *then);

/* These advance `other` to a server that is readable, and return it or VIEW_NO_ENDPOINT. A source
 * is one whose journal does not condemn the key. */
int move_next_readable(struct mover *mover);
int move_next_source(struct mover *mover);
/* While its reply is handled: whether the source is still the process that was given the keys. */
bool move_trusts_source(const struct mover *mover);

enum move_job {
    MOVE_JOB_BRING,
    MOVE_JOB_SETTLE, /* the same, but a key that is in both places is deleted in both */
    MOVE_JOB_DISCARD,
};

/* An errand that takes the key of `owner` off the server `source`. Its reply is NULL after a
 * failure, and REPLY_EXISTS for a key that is in both places. Returns false when out of memory. */
bool move_start(struct router *router, struct call *owner, const struct destination *destination,
                int source, enum move_job job);
