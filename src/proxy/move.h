/* The steps that bring a key home from the other servers of its destination: fetch it, add it at
 * home, remove the old copy by its CAS, and undo the add if that copy had changed. The router's
 * thread only. */
#pragma once

#include "proxy/errand.h"

/* Needs the key's lock and a clean home. `then` runs with `result` set, and with `is_home_clean`
 * false if the home failed. With `must_vacate`, every readable server ends without the key or has
 * it in its journal. */
void move_home(struct errand *errand, errand_step *then);

/* These advance `other` to a server that is readable, and return it or VIEW_NO_ENDPOINT. A source
 * is one whose journal does not condemn the key. */
int move_next_readable(struct errand *errand);
int move_next_source(struct errand *errand);
/* While its reply is handled: whether the source is still the process that was given the keys. */
bool move_trusts_source(const struct errand *errand);

enum move_job {
    MOVE_JOB_BRING,
    MOVE_JOB_SETTLE, /* the same, but a key that is in both places is deleted in both */
    MOVE_JOB_DISCARD,
};

/* An errand that takes the key of `owner` off the server `source`. Its reply is NULL after a
 * failure, and REPLY_EXISTS for a key that is in both places. Returns false when out of memory. */
bool move_start(struct router *router, struct call *owner, const struct destination *destination,
                int source, enum move_job job);
