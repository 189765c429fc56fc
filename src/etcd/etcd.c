#include "etcd/etcd.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "etcd/encoding.h"
#include "etcd/exchange.h"
#include "etcd/txn.h"

#define WATCH_START_TIMEOUT (5 * SECOND)

struct etcd {
    struct etcd_gateway gateway;
};

struct etcd *etcd_new(struct loop *loop, const struct config *config)
{
    struct etcd *etcd = must_calloc(1, sizeof *etcd);
    etcd_gateway_init(&etcd->gateway, loop);
    etcd_configure(etcd, config);
    return etcd;
}

void etcd_configure(struct etcd *etcd, const struct config *config)
{
    etcd_gateway_configure(&etcd->gateway, config);
    etcd_exchange_review_watch(&etcd->gateway);
}

bool etcd_shares_endpoint(const struct etcd *etcd, const struct config *config)
{
    bool shares = false;
    for (size_t i = 0; i < etcd->gateway.host_count; i++) {
        for (size_t j = 0; j < config->cluster.etcd_count; j++)
            shares |= strcmp(etcd->gateway.hosts[i]->url, config->cluster.etcd[j].url) == 0;
    }
    return shares;
}

void etcd_free(struct etcd *etcd)
{
    if (!etcd)
        return;
    etcd_cancel(etcd);
    etcd_gateway_fini(&etcd->gateway);
    free(etcd);
}

void etcd_cancel(struct etcd *etcd)
{
    etcd_exchange_cancel_all(&etcd->gateway);
}

const char *etcd_endpoint(const struct etcd *etcd)
{
    return etcd->gateway.hosts[etcd->gateway.current]->url;
}

static void start(struct etcd *etcd, enum etcd_method method, json_t *request, int64_t timeout,
                  etcd_callback *callback, void *context)
{
    etcd_exchange_start(&etcd->gateway,
                        (struct etcd_order){method, request, timeout, 0, callback, context});
}

static json_t *with_number(const char *field, int64_t number)
{
    return must(json_pack("{so}", field, etcd_encode_number(number)));
}

void etcd_commit(struct etcd *etcd, struct etcd_txn *txn, int64_t timeout, etcd_callback *callback,
                 void *context)
{
    start(etcd, ETCD_COMMIT, etcd_txn_finish(txn), timeout, callback, context);
}

void etcd_grant(struct etcd *etcd, int64_t seconds, int64_t timeout, etcd_callback *callback,
                void *context)
{
    start(etcd, ETCD_GRANT, with_number("TTL", seconds), timeout, callback, context);
}

void etcd_keep_alive(struct etcd *etcd, int64_t lease, int64_t timeout, etcd_callback *callback,
                     void *context)
{
    start(etcd, ETCD_KEEP_ALIVE, with_number("ID", lease), timeout, callback, context);
}

void etcd_revoke(struct etcd *etcd, int64_t lease, int64_t timeout, etcd_callback *callback,
                 void *context)
{
    start(etcd, ETCD_REVOKE, with_number("ID", lease), timeout, callback, context);
}

void etcd_watch(struct etcd *etcd, const char *prefix, int64_t revision, etcd_callback *callback,
                void *context)
{
    json_t *keys = etcd_encode_prefix(with_number("start_revision", revision + 1), prefix);
    json_t *request = must(json_pack("{so}", "create_request", keys));
    etcd_exchange_cancel_watch(&etcd->gateway);
    etcd_exchange_start(
        &etcd->gateway,
        (struct etcd_order){ETCD_WATCH, request, WATCH_START_TIMEOUT, revision, callback, context});
}
