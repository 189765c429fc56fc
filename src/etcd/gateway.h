/* Which of etcd's endpoints is in use, and what is kept for it: idle connections, and the token of
 * a login. The loop's thread only. */
#pragma once

#include "etcd/link.h"

struct etcd_gateway {
    struct loop *loop;
    struct etcd_host **hosts;
    size_t host_count;
    size_t current;
    uint64_t turn; /* rises whenever an endpoint is left, so that many failures count as one */
    struct list idle_links;
    size_t idle_count;
    char *user; /* or NULL */
    char *password;
    uint64_t login_version; /* rises when those change */
    char *token;            /* NULL until a login; empty if etcd takes none */
    struct list exchanges;
};

void etcd_gateway_init(struct etcd_gateway *gateway, struct loop *loop);
void etcd_gateway_configure(struct etcd_gateway *gateway, const struct config *config);
void etcd_gateway_fini(struct etcd_gateway *gateway);
/* Goes on to the next endpoint, unless `turn` is over already. */
void etcd_gateway_leave(struct etcd_gateway *gateway, uint64_t turn);
/* `token` may be NULL. */
void etcd_gateway_set_token(struct etcd_gateway *gateway, const char *token);

struct etcd_link *etcd_gateway_take_link(struct etcd_gateway *gateway);
/* Takes a link that was taken in `turn`. */
void etcd_gateway_return_link(struct etcd_gateway *gateway, struct etcd_link *link, uint64_t turn);
