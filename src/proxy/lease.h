/* The right to create a key about whose home proxies may disagree. Each would otherwise create it
 * at its own, and a lock would have two holders. A lease is an item of mcring's own, added on every
 * server that may be the home, so that two proxies meet on at least one. The router's thread only.
 */
#pragma once

#include "protocol/reserved.h"
#include "proxy/errand.h"

/* Starts zeroed. */
struct lease {
    struct errand *errand;
    void (*then)(struct errand *errand, bool is_granted);
    struct call call;
    int asked;        /* the server that is being asked */
    uint64_t reached; /* it is held on each server whose rank is no higher */
    char key[sizeof RESERVED_PREFIX "lease:" + NUMBER_DIGITS_MAX];
};

/* A server that fails or is full is passed over. If another proxy has the lease, none is kept. */
void lease_take(struct lease *lease, struct errand *errand,
                void (*then)(struct errand *errand, bool is_granted));
/* Waits for no reply, and is harmless without the lease. */
void lease_release(struct lease *lease);
