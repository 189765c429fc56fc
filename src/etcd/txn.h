/* Builds a transaction. etcd.h has the rest of this. One thread at a time. */
#pragma once

#include <jansson.h>

struct etcd_txn;

/* Takes `txn`, and returns its request. */
json_t *etcd_txn_finish(struct etcd_txn *txn);
