/* What workers route by: a layout whose servers have been resolved to endpoints. The control thread
 * builds it, and after that only `undrained` changes, so any thread may read it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/address.h"
#include "base/slice.h"

struct config;
struct layout;
struct tally_book;

/* In place of an endpoint's number, for a server whose name has not resolved. */
#define ROUTING_NO_ENDPOINT (-1)
/* In place of a listener's pool, when its clients have nowhere left to go. */
#define ROUTING_POOL_GONE (-2)

/* A server keeps its number from one routing to
 * the next, and a number is not reused until a routing has gone without it. */
struct endpoint {
    struct server *server; /* NULL for an unused number */
    /* How many workers may still have requests there that the previous routing sent. */
    _Atomic unsigned undrained;
};

struct routing {
    struct layout *layout;
    const struct config *config;
    struct pool_tally **pool_tallies; /* by pool, then by worker */
    int **server_endpoints;           /* by pool, then by server */
    struct endpoint *endpoints;
    size_t endpoint_count; /* never less than in the previous routing */
    int *listener_pools;   /* a pool, CONFIG_NO_POOL or ROUTING_POOL_GONE for each listener */
    size_t listener_count;
};

struct routing_plan {
    struct layout *layout;
    const struct routing *previous; /* or NULL */
    unsigned worker_count;
    struct tally_book *book;
    int *listener_pools; /* taken */
    size_t listener_count;
    /* Gives the socket address of a server. False if there is none yet. */
    bool (*resolve)(void *context, const struct address *server, struct socket_address *resolved);
    void *context;
};

struct routing *routing_new(const struct routing_plan *plan);
/* Freeing NULL does nothing. */
void routing_free(struct routing *routing);

/* The listener's own pool, CONFIG_NO_POOL, or ROUTING_POOL_GONE. */
int routing_listener_pool(const struct routing *routing, int listener);

struct destination {
    unsigned pool;
    int endpoint;
};

/* `pool` is a listener's, and not ROUTING_POOL_GONE. */
struct destination routing_locate(const struct routing *routing, int pool, struct slice key);
/* Whether a client of a listener with the pool `listener_pool` can have keys in `pool`. */
bool routing_reaches(const struct routing *routing, int listener_pool, unsigned pool);
