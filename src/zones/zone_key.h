/* One key in a pool with zones: which zones may be read for it, and calls to one of them.
 *
 * Work on such a key may outlast a snapshot, and holds none up. It therefore knows a zone by its
 * lineage, and finds it again for each call. The router's thread only. */
#pragma once

#include "config/config.h"
#include "copies/pool_request.h"
#include "server/standing.h"
#include "server/stats.h"

struct zone_key {
    struct router *router;
    int listener;
    struct slice key;
    int first; /* the first zone of its pool, or CONFIG_NO_POOL, in the snapshot with that number */
    uint64_t snapshot_number;
};

/* One of its zones. */
struct zone_place {
    uint64_t lineage;
    /* If the key has no other server there, these spare a lookup while that snapshot lasts. */
    uint64_t snapshot_number; /* or UINT64_MAX */
    unsigned pool;
    int home;
};

struct zone_rank {
    struct zone_place place;
    unsigned index;         /* among its pool's zones, in the present snapshot */
    enum standing standing; /* of its server, and STANDING_STALE if the journal has this key */
    bool is_out;
    bool is_behind;  /* see snapshot_is_behind */
    bool may_lack;   /* a resize or a restart may have left it without this key, even if it is
                        complete */
    bool is_cut_off; /* from an earlier owner of the key, whose copy it cannot read */
    bool is_own;     /* the proxy runs in it */
    bool is_lagging; /* a read there has outlasted `hedge`, and has had no reply since */
};

/* Finds its pool in the router's snapshot. */
void zone_key_route(struct zone_key *key);

static inline struct zone_key zone_key_of(struct router *router, int listener, struct slice key)
{
    struct zone_key routed = {.router = router, .listener = listener, .key = key};
    zone_key_route(&routed);
    return routed;
}

/* The pool that has the key now, as its first zone, or NULL. */
static inline const struct config_pool *zone_key_pool(struct zone_key *key)
{
    const struct router *router = key->router;
    if (router->is_ending)
        return NULL;
    if (key->snapshot_number != router->current->number)
        zone_key_route(key);
    return key->first == CONFIG_NO_POOL ? NULL : &router->current->config->pools[key->first];
}

/* `zone` is of the present snapshot. */
uint64_t zone_key_lineage(struct zone_key *key, const struct config_pool *zone);
struct pool_stats *zone_key_stats(struct zone_key *key);

/* Ranks the zones by their standing, and then in the key's order. The leader is the first that is
 * not out. `ranks` has room for CONFIG_ZONES_MAX. Returns how many there are. */
unsigned zone_key_rank(struct zone_key *key, struct zone_rank *ranks);
/* As the cluster has agreed, or else as the roster has found. */
enum standing zone_standing(const struct snapshot *snapshot, int endpoint);
/* See struct zone_rank for these two. `server` is the destination's home. */
bool zone_is_cut_off(const struct server *server, const struct destination *destination);
bool zone_may_lack(const struct server *server, const struct destination *destination);
/* Whether a zone's copy counts when a zone of the standing `best` lacks the key. */
bool zone_is_source(enum standing standing, enum standing best);

/* What `best` is for a zone that has missed. */
static inline enum standing zone_standing_of_miss(enum standing standing, bool is_cut_off)
{
    return standing == STANDING_COMPLETE && is_cut_off ? STANDING_INCOMPLETE : standing;
}

enum zone_sending {
    ZONE_SENT,
    ZONE_WAITS,       /* `waiter` is run when the caller may try again */
    ZONE_UNSENT,      /* its server is out or failing, or the zone has gone */
    ZONE_UNSUPPORTED, /* its server cannot take the request */
};

/* A request to one zone. Its user embeds it, and sets `request.on_reply` and `waiter`. */
struct zone_call {
    struct pool_request request;
    struct task waiter;
    const void *caller; /* see struct call */
    bool is_counted;    /* in the server's stats */
    int home;           /* where it was last sent */
};

enum zone_sending zone_key_send(struct zone_key *key, const struct zone_place *place,
                                struct zone_call *call, const struct request *request);
/* The same, where pool_target_find has said POOL_READY. */
enum zone_sending zone_key_send_to(struct zone_key *key, const struct pool_target *target,
                                   struct zone_call *call, const struct request *request);
/* Returns false if the zone has gone. */
bool zone_key_find(struct zone_key *key, uint64_t lineage, struct destination *destination);
/* The server that the zone has for the key, or NULL. */
struct server *zone_key_server(struct zone_key *key, uint64_t lineage);
/* The zone has missed a write, so its copy must not be used. */
void zone_key_mark(struct zone_key *key, uint64_t lineage);

/* Counts a client's request for the pool, and finishes it. */
void zone_key_answer(struct zone_key *key, struct pool_request *request, const struct reply *reply);
