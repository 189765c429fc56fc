/* What workers route by: a server map, the health of its servers, and the earlier server maps whose
 * servers may still hold keys. The control thread builds it, and after that only `undrained`
 * changes, so any thread may read it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/address.h"
#include "route/handover.h"
#include "server/standing.h"

struct journal_budget;
struct server_stats;
struct stats_book;
struct config_pool;
struct config_user;
struct tls_profile;

#define SNAPSHOT_HANDOVERS_MAX 256

/* A server keeps its number from one snapshot to the next, and a number is not reused until a
 * snapshot has gone without it. */
struct endpoint {
    struct server *server; /* NULL for an unused number */
    /* How many routers may still have requests there that the previous snapshot sent. */
    _Atomic unsigned undrained;
    bool is_out;
    bool is_pending; /* its first probe has not ended, and some requests wait for that */
    bool has_joined; /* while it is pending: it may hold old items, or not be what its journal is of
                      */
    bool is_removed; /* only handovers have it */
    bool is_listed;  /* by a pool of the present server map, and not as leaving */
    bool has_stand_in;  /* in each such pool */
    bool is_replicated; /* one of them has another zone */
    unsigned pool;      /* one of them, or 0 */
    int64_t timeout;    /* the longest of those pools' */
    uint64_t identity;  /* these three are the server's, when the snapshot was built */
    uint64_t cache;
    int64_t replaced_at;
    struct tls_profile *tls; /* NULL for plain text */
    char *login;             /* the request that opens each connection, or NULL */

    /* These two are for a cluster. */
    bool is_down;           /* it is in, but this member cannot reach it */
    enum standing standing; /* as agreed. Nobody reads one that is STANDING_OWED. */
};

struct snapshot {
    struct server_map map;
    const struct config *config;    /* the server map's */
    int **homes;                    /* its endpoints, without those that are out or leaving */
    struct pool_stats **pool_stats; /* by pool, then by router */
    /* By endpoint, then by pool, then by router. NULL unless pools share a server, and then NULL
     * for the other servers. See snapshot_part. */
    struct server_stats ***parts;
    size_t part_count;
    struct endpoint *endpoints;
    size_t endpoint_count;      /* never less than in the previous snapshot */
    struct handover *handovers; /* the latest first */
    size_t handover_count;
    uint64_t number; /* one more than the previous snapshot's */
    bool has_pending;
    bool *repeats; /* by listener: it routes every key as an earlier listener does */
    const struct config_user **listener_users; /* by listener, or NULL if none has one */
    struct stats_book *book;

    /* See copies/agreement.h. */
    bool is_shared;      /* it follows a cluster's state */
    bool has_conditions; /* it has `agreed`, or an endpoint that is down */
    struct snapshot
        *agreed;      /* what other members may go by, if this was only proposed when built */
    unsigned holders; /* later snapshots that have this one there */
};

struct snapshot_plan {
    struct ring_set *ring_set;
    const struct snapshot *previous; /* or NULL */
    unsigned router_count;
    struct stats_book *book;
    struct journal_budget *budget;
    const int *listener_pools;
    size_t listener_count;
    const char *const *listener_users; /* each one's name or NULL. May be NULL. */
    /* Gives the socket address of a server. False if there is none yet. */
    bool (*resolve)(void *context, const struct address *server, struct socket_address *resolved);
    /* May be NULL. It may change each endpoint before any other use of it. */
    void (*describe)(void *context, struct endpoint *endpoint);
    void *context;
    size_t spare_count; /* how often snapshot_add_removed may be called */
};

struct snapshot *snapshot_new(const struct snapshot_plan *plan);
/* For a handover that the previous snapshot may not have had. Returns the number of the endpoint
 * with that address, which is added if no pool lists it. Takes `tls`. */
int snapshot_add_removed(struct snapshot *snapshot, const struct snapshot_plan *plan,
                         const struct socket_address *address, struct tls_profile *tls,
                         int64_t timeout);
/* Gives an endpoint the pool's login, unless it has one. */
void endpoint_take_login(struct endpoint *endpoint, const struct config_pool *pool);
/* Whom the listener's clients are taken for, or NULL. */
const struct config_user *snapshot_listener_user(const struct snapshot *snapshot, int listener);
/* The endpoint with that address, or SERVER_MAP_NO_ENDPOINT. `snapshot` may be NULL. */
int snapshot_find(const struct snapshot *snapshot, const struct socket_address *address);
/* From parts that were saved. Takes `map` and `endpoints`. */
struct snapshot *snapshot_assemble(const struct server_map *map, struct endpoint *endpoints,
                                   size_t endpoint_count, struct stats_book *book);
/* Takes `server`. */
void endpoint_occupy(struct endpoint *endpoint, struct server *server);
/* Before it is shared, and the latest first. Copies `handover`, whose endpoints must be in use in
 * `previous`. Takes `phases` and `pauses`. */
void snapshot_add_handover(struct snapshot *snapshot, const struct snapshot *previous,
                           const struct handover *handover, enum handover_phase *phases,
                           bool *pauses);
/* Whether two endpoints, of which either may be SERVER_MAP_NO_ENDPOINT, lead to one memcached. */
static inline bool snapshot_is_same_cache(const struct snapshot *snapshot, int a, int b)
{
    return a != SERVER_MAP_NO_ENDPOINT && b != SERVER_MAP_NO_ENDPOINT &&
           snapshot->endpoints[a].cache == snapshot->endpoints[b].cache;
}

/* Where a pool's requests to a server that several pools list are counted apart, by router. NULL
 * for any other server. */
static inline struct server_stats *snapshot_part(const struct snapshot *snapshot, int endpoint,
                                                 unsigned pool)
{
    return (size_t)endpoint < snapshot->part_count && snapshot->parts[endpoint]
               ? snapshot->parts[endpoint][pool]
               : NULL;
}

/* A pool or a zone in which a listener's clients have some key. */
struct reach {
    int listener;
    unsigned pool;
};

/* Visits each of those for a key. A server does not say which listener's client stored one. */
#define SNAPSHOT_EACH_REACH(snapshot, key, reach)                                                  \
    for (struct reach reach = {.listener = -1}; snapshot_next_reach(snapshot, key, &(reach));)
bool snapshot_next_reach(const struct snapshot *snapshot, struct slice key, struct reach *reach);

/* In a cluster, whether it takes writes but is not read, so that a journal may stand in for it. */
static inline bool snapshot_is_behind(const struct snapshot *snapshot, int endpoint)
{
    return snapshot->endpoints[endpoint].standing == STANDING_OWED;
}

/* Sets its `agreed`, which then lasts as long as it does. */
void snapshot_hold_agreed(struct snapshot *snapshot, struct snapshot *agreed);
/* Freeing NULL does nothing. */
void snapshot_free(struct snapshot *snapshot);
/* Whether that endpoint number is in use. `snapshot` may be NULL. */
bool snapshot_has_endpoint(const struct snapshot *snapshot, size_t number);
