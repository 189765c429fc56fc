/* One of etcd's endpoints: its addresses, and how it must prove itself. The loop's thread only. */
#pragma once

#include "base/list.h"
#include "base/socket_address.h"
#include "net/resolver.h"

struct config;
struct config_etcd;
struct event;

struct etcd_host {
    struct loop *loop;
    char *url;
    char *name;
    char *authority; /* for the Host header */
    uint16_t port;
    struct tls_profile *tls;      /* NULL for plain text */
    struct resolver_answer found; /* the last good answer, or the one address of the URL */
    size_t first_address;         /* counts up, past those that have failed */
    const char *lookup_error;

    bool needs_lookups;
    bool is_looking_up;
    struct socket_address dns_server;
    struct resolver *resolver;
    struct list waiters;
    unsigned references;
};

struct etcd_waiter {
    struct list link;
    struct event *event;
};

struct etcd_host *etcd_host_new(struct loop *loop, const struct config *config,
                                const struct config_etcd *etcd);
struct etcd_host *etcd_host_retain(struct etcd_host *host);
void etcd_host_release(struct etcd_host *host);
/* Returns false if a reload has made another endpoint of it. Otherwise it takes the certificates,
 * which may have been renewed. */
bool etcd_host_renew(struct etcd_host *host, const struct config *config,
                     const struct config_etcd *etcd);

/* Looks the name up afresh. It activates the waiter's event once there is an address or an error,
 * and so at once if it has an earlier answer. */
void etcd_host_find(struct etcd_host *host, struct etcd_waiter *waiter);
