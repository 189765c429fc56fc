/* One memcached, however many pools or names lead to it. It outlives the routings that hold it, and
 * only the control thread retains and releases it. */
#pragma once

#include "base/address.h"
#include "route/tally.h"

struct server {
    struct socket_address address;
    char name[SOCKET_ADDRESS_TEXT_SIZE];
    unsigned references;
    _Atomic bool is_failing;       /* as the worker that used it last found it */
    struct server_tally tallies[]; /* by worker */
};

struct server *server_new(const struct socket_address *address, unsigned workers);
struct server *server_retain(struct server *server);
/* Releasing NULL does nothing. */
void server_release(struct server *server);
