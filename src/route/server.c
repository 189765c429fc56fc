#include "route/server.h"

#include <stdlib.h>

#include "base/alloc.h"

struct server *server_new(const struct socket_address *address, unsigned workers)
{
    struct server *server = must_calloc(1, sizeof *server + workers * sizeof(struct server_tally));
    server->address = *address;
    socket_address_format(address, server->name);
    server->references = 1;
    return server;
}

struct server *server_retain(struct server *server)
{
    server->references++;
    return server;
}

void server_release(struct server *server)
{
    if (server && --server->references == 0)
        free(server);
}
