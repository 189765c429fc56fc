/* This proxy as a member of a cluster: all that the rest of it needs of that. docs/architecture.md
 * says how the parts fit. The control thread only. */
#pragma once

#include "cluster/layout.h"
#include "route/snapshot.h"

struct cluster;

struct cluster_host {
    struct router *router;
    struct health *health;
    struct handover_manager *manager;
    struct roster *roster;
    layout_resolver *resolve;
    void (*on_news)(void *context); /* a snapshot may be due, or it may have left */
    void *context;
    bool is_moving_in; /* the proxy has just been serving outside the cluster */
};

/* `saved` is from cluster_save in the program that this one has replaced, or NULL. */
struct cluster *cluster_new(const struct cluster_host *host, const struct config *config,
                            const json_t *saved);
/* After the router has stopped. Freeing NULL does nothing. */
void cluster_free(struct cluster *cluster);
json_t *cluster_save(const struct cluster *cluster);
const char *cluster_name(const struct cluster *cluster);
/* That of etcd which it uses now. */
const char *cluster_endpoint(const struct cluster *cluster);

/* What this member's file and DNS say now. `previous` is the ring set of the pools' `previous`
 * blocks at the start, and otherwise NULL. */
void cluster_offer(struct cluster *cluster, struct ring_set *own, const struct ring_set *previous);
/* Whether there is a state to build from: etcd's or, if that does not come, its own file's. */
bool cluster_can_build(const struct cluster *cluster);
bool cluster_wants_snapshot(const struct cluster *cluster);
/* Whether writes to zones must finish before the next snapshot, as it may give keys other leaders.
 */
bool cluster_wants_pause(const struct cluster *cluster);
/* That of the next snapshot. NULL if the state cannot be opened. Only one that came with an upgrade
 * has not been opened before. */
struct ring_set *cluster_ring_set(struct cluster *cluster);
/* See follower_build. */
struct snapshot *cluster_build(struct cluster *cluster, struct snapshot_plan plan,
                               struct snapshot *previous);
/* That has settled. This goes before the journals hear of it. */
void cluster_settle(struct cluster *cluster);
/* Something may have changed about a server. */
void cluster_nudge(struct cluster *cluster);

/* It serves no more, hands its journals over, and takes its leave. */
void cluster_leave(struct cluster *cluster);
bool cluster_has_left(const struct cluster *cluster);

/* False until it has served, and while the others are known to have gone on without it. */
bool cluster_is_ready(const struct cluster *cluster);
/* For the status; docs/cluster-format.md has its fields. */
json_t *cluster_describe(const struct cluster *cluster);
/* Somebody wants to see the members, so it keeps track of them for a while. */
void cluster_look(struct cluster *cluster);
/* An operator says that the members being fenced have stopped. False if none is being fenced. */
bool cluster_vouch(struct cluster *cluster);
