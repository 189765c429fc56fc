/* One request or watch, from its login to its last callback. The loop's thread only. */
#pragma once

#include <jansson.h>

#include "etcd/etcd.h"
#include "etcd/gateway.h"

enum etcd_method {
    ETCD_COMMIT,
    ETCD_GRANT,
    ETCD_KEEP_ALIVE,
    ETCD_REVOKE,
    ETCD_WATCH,
};

struct etcd_order {
    enum etcd_method method;
    json_t *request;
    int64_t timeout;  /* a watch's is only for its start */
    int64_t revision; /* that a watch follows */
    etcd_callback *callback;
    void *context;
};

/* Takes the order's request. */
void etcd_exchange_start(struct etcd_gateway *gateway, struct etcd_order order);
/* These two run no callback. */
void etcd_exchange_cancel_all(struct etcd_gateway *gateway);
void etcd_exchange_cancel_watch(struct etcd_gateway *gateway);
/* Fails a watch whose endpoint has been left. It has no timeout, and might stay silent for ever. */
void etcd_exchange_review_watch(struct etcd_gateway *gateway);
