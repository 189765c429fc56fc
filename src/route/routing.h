/* What workers route by: a view, the health of its servers, and the earlier views whose servers may
 * still hold keys. The control thread builds it, and after that only `undrained` and `vacated`
 * change, so any thread may read it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/address.h"
#include "route/era.h"

struct journal_budget;
struct tally_book;
struct tls_profile;
struct vacated;

#define ROUTING_ERAS_MAX 256

/* A server keeps its number from one routing to the next, and a number is not reused until a
 * routing has gone without it. */
struct endpoint {
    struct server *server; /* NULL for an unused number */
    /* How many routers may still have requests there that the previous routing sent. */
    _Atomic unsigned undrained;
    bool is_out;
    bool is_pending;   /* its first probe has not ended, and some requests wait for that */
    bool has_joined;   /* while it is pending: it may hold old items */
    bool is_removed;   /* only eras have it */
    bool is_listed;    /* by a pool of the present view, and not as leaving */
    bool has_stand_in; /* in each such pool */
    unsigned pool;     /* one of them, or 0 */
    int64_t timeout;   /* the longest of those pools' */
    uint64_t identity; /* these three are the server's, when the routing was built */
    uint64_t cache;
    int64_t replaced_at;
    struct tls_profile *tls; /* NULL for plain text */
};

struct routing {
    struct view view;
    const struct config *config;      /* the view's */
    int **homes;                      /* its endpoints, without those that are out or leaving */
    struct pool_tally **pool_tallies; /* by pool, then by router */
    struct endpoint *endpoints;
    size_t endpoint_count; /* never less than in the previous routing */
    struct era *eras;      /* the latest first */
    size_t era_count;
    struct vacated *vacated;
    bool has_pending;
    bool *repeats; /* by listener: an earlier one has the same pool, and had in every era */
    struct tally_book *book;
};

struct routing_plan {
    struct layout *layout;
    const struct routing *previous; /* or NULL */
    unsigned router_count;
    struct tally_book *book;
    struct journal_budget *budget;
    const int *listener_pools;
    size_t listener_count;
    /* Gives the socket address of a server. False if there is none yet. */
    bool (*resolve)(void *context, const struct address *server, struct socket_address *resolved);
    void *context;
};

struct routing *routing_new(const struct routing_plan *plan);
/* Before it is shared, and the latest first. Copies `era`, whose endpoints must be in use in
 * `previous`. Takes `phases` and `pauses`. */
void routing_add_era(struct routing *routing, const struct routing *previous, const struct era *era,
                     enum era_phase *phases, bool *pauses);
/* Whether two endpoints, of which either may be VIEW_NO_ENDPOINT, lead to one memcached. */
static inline bool routing_is_same_cache(const struct routing *routing, int a, int b)
{
    return a != VIEW_NO_ENDPOINT && b != VIEW_NO_ENDPOINT &&
           routing->endpoints[a].cache == routing->endpoints[b].cache;
}
/* Freeing NULL does nothing. */
void routing_free(struct routing *routing);
