/* Keys as the clients of one listener see them, for `mcring explain` and `mcring keys`. The control
 * thread only. */
#pragma once

#include "route/ring_set.h"
#include "zones/zone_key.h"

struct key_view {
    struct router *router;
    int listener;
    int pool; /* the one that was asked for, or CONFIG_NO_POOL; it holds for one ring set */
};

/* Chooses the listener. `pool` is a name, or empty. Returns NULL, or a problem that the caller
 * frees. */
char *key_view_init(struct key_view *view, struct router *router, struct slice pool);

struct resolved_key key_view_resolve(const struct key_view *view, struct slice key);
/* Whether the pool is the one that was asked for, if any was. */
bool key_view_covers(const struct key_view *view, int pool);
/* The key's zones as a read ranks them, of which a pool without zones has one. */
unsigned key_view_rank(const struct key_view *view, const struct resolved_key *resolved,
                       struct zone_rank *ranks);

/* Whether the endpoint is in the pool, or stands in for it. */
bool key_view_is_member(const struct snapshot *snapshot, unsigned pool, int endpoint);
/* Whether it may be handing keys over to the pool. */
bool key_view_is_source(const struct snapshot *snapshot, unsigned pool, int endpoint);
/* Its address as the file has it, or else as it was resolved. */
const char *key_view_server_name(const struct snapshot *snapshot, int endpoint);

/* What a copy of a key on one server is worth. */
struct key_copy {
    bool is_consulted; /* a read can come to that server */
    bool is_stale;
    uint64_t cutoff; /* it is also stale if its CAS number is below this */
};

struct key_copy key_view_judge(const struct key_view *view, const struct resolved_key *resolved,
                               int endpoint);

/* It changes if the view's keys come to lead to other pools, or to other items. */
uint64_t key_view_digest(const struct key_view *view);
