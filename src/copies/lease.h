/* The right to do something with a key that two proxies must not both do. A lease is an item of
 * mcring's own, which the holder adds and deletes. The router's thread only.
 *
 * To create a key about whose home proxies may disagree, it is added on every server that may be
 * the home, so that two proxies meet on at least one. Otherwise a lock could have two holders. To
 * move a key, it is added on the source. Otherwise a slow mover could bring back a key that has
 * since been moved and deleted. */
#pragma once

#include "copies/key_op.h"
#include "protocol/reserved.h"

#define LEASE_KEY_SIZE (sizeof RESERVED_PREFIX "lease:" + NUMBER_DIGITS_MAX)

struct lease {
    struct machine machine;
    uint64_t reached; /* starts as 0; it is held on each server whose rank is no higher */
    int64_t taken_at;
    int source;
    int asked;
    bool is_granted; /* the result */
    size_t key_size;
    char key[LEASE_KEY_SIZE];
};

/* An action. `source` is SERVER_MAP_NO_ENDPOINT for the right to create the key. A server that
 * is full is passed over and, outside a cluster, so is one that fails. If another proxy has the
 * lease, none of it is kept. */
int lease_take(struct key_op *op, struct lease *lease, int source, int next);
/* In a cluster, whether it may be gone before a request that is sent now has run. */
bool lease_is_old(const struct key_op *op, const struct lease *lease);
/* Waits for no reply, and is harmless without the lease. */
void lease_release(struct key_op *op, struct lease *lease);
