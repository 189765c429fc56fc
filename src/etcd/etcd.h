/* As much of etcd's v3 API as a cluster needs: transactions, leases and a watch. It uses one
 * endpoint at a time, goes on to the next after a failure, and logs in when it has to.
 *
 * No callback runs inside a function of this header, and any of these functions but etcd_free may
 * be called from a callback. The loop's thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/slice.h"

struct config;
struct etcd;
struct etcd_txn;
struct loop;

/* Copies what it needs of `cluster` and `resolver`. It connects at the first request. */
struct etcd *etcd_new(struct loop *loop, const struct config *config);
/* For a reload. If the endpoints, `tls` or `login` have changed, they hold for later requests. */
void etcd_configure(struct etcd *etcd, const struct config *config);
bool etcd_shares_endpoint(const struct etcd *etcd, const struct config *config);
void etcd_free(struct etcd *etcd);
/* Ends every request and the watch, without their callbacks. */
void etcd_cancel(struct etcd *etcd);
/* The one in use, as it was written. */
const char *etcd_endpoint(const struct etcd *etcd);

struct etcd_pair {
    const char *key;
    struct slice value; /* its `data` is NULL in an event that deletes the key */
    int64_t created;    /* these two are revisions */
    int64_t modified;
};

/* It lasts as long as the callback. */
struct etcd_reply {
    const char *error; /* NULL, or the endpoint and the cause, as a sentence for the log */
    bool is_refusal;   /* etcd has rejected the login, its rights or the request's size */
    int64_t revision;
    bool has_succeeded; /* a transaction's conditions held, or a lease is still alive */
    int64_t lease;      /* that was granted */
    /* What a transaction has read, in the order of its gets, or else a watch's events. */
    const struct etcd_pair *pairs;
    size_t pair_count;
};

typedef void etcd_callback(void *context, const struct etcd_reply *reply);

/* A transaction runs its operations in order if all its conditions hold, and otherwise none. */
struct etcd_txn *etcd_txn_new(void);
/* For one that is not committed after all. */
void etcd_txn_free(struct etcd_txn *txn);
/* 0 stands for a key that does not exist. */
void etcd_if_created_at(struct etcd_txn *txn, const char *key, int64_t revision);
void etcd_if_modified_at(struct etcd_txn *txn, const char *key, int64_t revision);
void etcd_if_exists(struct etcd_txn *txn, const char *key);
/* No key with that prefix was created after `revision`. */
void etcd_if_none_created_after(struct etcd_txn *txn, const char *prefix, int64_t revision);
/* `lease` may be 0. */
void etcd_put(struct etcd_txn *txn, const char *key, struct slice value, int64_t lease);
void etcd_delete(struct etcd_txn *txn, const char *key);
void etcd_get(struct etcd_txn *txn, const char *key);
void etcd_get_prefix(struct etcd_txn *txn, const char *prefix);

/* Each of these fails unless it is answered within `timeout`. Requests may overlap, and none waits
 * for another. This one takes `txn`. */
void etcd_commit(struct etcd *etcd, struct etcd_txn *txn, int64_t timeout, etcd_callback *callback,
                 void *context);
void etcd_grant(struct etcd *etcd, int64_t seconds, int64_t timeout, etcd_callback *callback,
                void *context);
void etcd_keep_alive(struct etcd *etcd, int64_t lease, int64_t timeout, etcd_callback *callback,
                     void *context);
/* A lease that has already ended is no error. */
void etcd_revoke(struct etcd *etcd, int64_t lease, int64_t timeout, etcd_callback *callback,
                 void *context);

/* Replaces the watch, if there is one. `callback` gets every change after `revision`, in order,
 * with those of one revision in one call. An error, such as a compaction, ends the watch. */
void etcd_watch(struct etcd *etcd, const char *prefix, int64_t revision, etcd_callback *callback,
                void *context);
