/* Brings a key home from the other servers of its destination. The router's thread only. */
#pragma once

#include "copies/lease.h"

/* What to do with a key that its home has too. */
enum move_conflict {
    MOVE_KEEPS_BOTH,
    MOVE_WAITS, /* for another proxy to finish moving it, and then keeps the home's */
    MOVE_KEEPS_HOME,
    MOVE_KEEPS_NEITHER, /* unless they are the same, as a kill in the middle of a move leaves them
                         */
};

enum move_result {
    MOVE_NOTHING, /* no other server had the key */
    MOVE_DONE,
    MOVE_TWICE,         /* its home has it too */
    MOVE_STAYS,         /* it cannot be copied, or another proxy is writing it */
    MOVE_REFUSED,       /* its home has no room for it */
    MOVE_SOURCE_FAILED, /* the key may still be there */
    MOVE_HOME_FAILED,
};

struct move {
    struct machine machine;
    enum move_conflict conflict; /* its caller sets these two */
    bool is_expected;            /* the key has been seen on another server */
    enum move_result result;
    unsigned other; /* of the destination: the one that it is taken from */
    int source;     /* that server */
    struct lease lease;
    bool may_copy; /* it has the lease, needs none, or has waited for it long enough */
    uint64_t old_cas;
    uint64_t old_hash; /* of its value and flags, for MOVE_KEEPS_NEITHER */
    uint64_t new_cas;
};

/* An action. It needs the key's lock and a clean home. For a write, unless the key stays or is
 * refused, every readable server ends without it or has it marked stale. */
int move_home(struct key_op *op, struct move *move, int next);
