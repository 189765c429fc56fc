#include "control/publisher.h"

#include <stdlib.h>

#include "background/handover_manager.h"
#include "background/health.h"
#include "base/alloc.h"
#include "base/log.h"
#include "cluster/cluster.h"
#include "config/config.h"
#include "control/dns_cache.h"
#include "control/listeners.h"
#include "control/previous.h"
#include "control/recorder.h"
#include "copies/invalidation.h"
#include "refill/roster.h"
#include "server/server.h"

/* For snapshot_new. */
struct resolution {
    const struct dns_cache *dns_cache;
    const struct config *config;
};

static bool resolve(void *context, const struct address *server, struct socket_address *resolved)
{
    const struct resolution *resolution = context;
    const struct config *config = resolution->config;
    if (!dns_cache_resolve(resolution->dns_cache, server, resolved))
        return false;
    for (size_t i = 0; server->kind == ADDRESS_NAME && i < config->listener_count; i++) {
        if (socket_address_reaches(resolved, &config->listeners[i].address.socket)) {
            LOG_LIMITED(LOG_ERROR, "server %s is this proxy's own listener; its keys miss",
                        server->text);
            return false;
        }
    }
    return true;
}

/* A member keeps to the cluster's address for a name, unless DNS says otherwise. */
static bool resolve_for_cluster(void *context, const struct address *server,
                                struct socket_address *address)
{
    const struct publisher *publisher = context;
    struct resolution resolution = {publisher->dns_cache, ring_set_config(publisher->offered)};
    struct socket_address own;
    if (!dns_cache_gives(publisher->dns_cache, server, address) &&
        resolve(&resolution, server, &own))
        *address = own;
    return address->size > 0;
}

static struct snapshot *build_snapshot(struct publisher *publisher, struct ring_set *ring_set,
                                       const struct snapshot *previous)
{
    struct resolution resolution = {publisher->dns_cache, ring_set_config(ring_set)};
    size_t listener_count;
    int *listener_pools = listeners_pools(publisher->listeners, resolution.config, &listener_count);
    const char **listener_users = listeners_users(publisher->listeners);
    struct snapshot_plan plan = {
        .ring_set = ring_set,
        .previous = previous,
        .router_count = workers_router_count(publisher->workers),
        .book = &publisher->workers->book,
        .budget = &publisher->workers->journals,
        .listener_pools = listener_pools,
        .listener_count = listener_count,
        .listener_users = listener_users,
        .resolve = resolve,
        .context = &resolution,
    };
    struct snapshot *snapshot = publisher->cluster
                                    ? cluster_build(publisher->cluster, plan, publisher->snapshot)
                                    : snapshot_new(&plan);
    free(listener_pools);
    free(listener_users);
    return snapshot;
}

/* The snapshot of the pools' `previous` blocks, or NULL. */
static struct snapshot *build_inherited(struct publisher *publisher,
                                        const struct ring_set *ring_set)
{
    struct ring_set *earlier = previous_derive(ring_set);
    if (!earlier)
        return NULL;
    struct snapshot *snapshot = build_snapshot(publisher, earlier, NULL);
    ring_set_release(earlier);
    previous_warn_of_unresolved(snapshot);
    return snapshot;
}

static bool was_handing_over(const struct snapshot *past, int endpoint)
{
    bool is_member = false;
    for (size_t i = 0; i < past->handover_count; i++)
        is_member |= handover_has_member(&past->handovers[i], endpoint);
    return is_member;
}

/* Gives a server what is known of it from a past that is not taken over whole. */
static void inherit_journal(const struct past *past, struct server *server)
{
    int endpoint = snapshot_find(past->snapshot, &server->address);
    if (endpoint == SERVER_MAP_NO_ENDPOINT) {
        server->has_joined |= past->may_be_recent;
        return;
    }
    if (was_handing_over(past->snapshot, endpoint))
        invalidation_server_has_strays(server);
    invalidation_server_inherits(server, past->snapshot->endpoints[endpoint].server);
    server->wants_purge = journal_summarise(server->journal).needs_purge;
}

static void greet_servers(const struct past *past, const struct snapshot *snapshot,
                          const struct snapshot *previous)
{
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (!server || (previous && snapshot_has_endpoint(previous, i)))
            continue;
        if (past->distrusts_servers)
            invalidation_server_is_unknown(server, "mcring cannot read the state that it had left");
        if (past->snapshot && !previous)
            inherit_journal(past, server);
    }
}

/* `previous` is the snapshot that has been in use, in this process or an earlier one, or NULL. It
 * is freed once the new one has settled. `before` is the same, or else what build_inherited gave.
 */
static char *install(struct publisher *publisher, struct ring_set *ring_set,
                     struct snapshot *previous, const struct snapshot *before)
{
    struct cluster *cluster = publisher->cluster;
    if (cluster && !(ring_set = cluster_ring_set(cluster))) {
        log_line(LOG_ERROR, "cannot use the cluster's state: it is damaged, or has a placement "
                            "that only a newer release knows, or memory has run out");
        _Exit(EXIT_FAILURE);
    }
    struct snapshot *snapshot = build_snapshot(publisher, ring_set, before);
    greet_servers(&publisher->past, snapshot, previous);
    if (!cluster)
        dns_cache_take_change(publisher->dns_cache);
    char *handover =
        cluster
            ? handover_manager_follow(publisher->handover_manager, snapshot, publisher->snapshot)
            : handover_manager_prepare(publisher->handover_manager, snapshot, before);
    health_prepare(publisher->health, snapshot, previous);
    publisher->past.distrusts_servers &= health_awaits_names(publisher->health);
    roster_prepare(publisher->roster, snapshot, publisher->snapshot);
    publisher->previous = previous;
    publisher->snapshot = snapshot;
    recorder_note_snapshot(publisher->recorder, !publisher->past.is_upgrade);
    workers_install(publisher->workers, snapshot);
    return handover;
}

static char *install_first(struct publisher *publisher, struct ring_set *ring_set)
{
    struct past *past = &publisher->past;
    struct snapshot *resumed = past->is_recent ? past->snapshot : NULL;
    struct snapshot *inherited =
        resumed || publisher->cluster ? NULL : build_inherited(publisher, ring_set);
    if (resumed && !publisher->cluster)
        handover_manager_resume(publisher->handover_manager, resumed, past->lapse);
    dns_cache_keep_only(publisher->dns_cache, ring_set);
    char *handover = install(publisher, ring_set, resumed, resumed ? resumed : inherited);
    snapshot_free(inherited);
    if (!resumed)
        snapshot_free(past->snapshot);
    *past = (struct past){.distrusts_servers = past->distrusts_servers};
    return handover;
}

/* In a cluster */

static void offer(struct publisher *publisher, struct ring_set *ring_set)
{
    struct ring_set *previous = publisher->offered ? NULL : previous_derive(ring_set);
    ring_set_retain(ring_set);
    ring_set_release(publisher->offered);
    publisher->offered = ring_set;
    dns_cache_take_change(publisher->dns_cache);
    cluster_offer(publisher->cluster, ring_set, previous);
    ring_set_release(previous);
}

static void tell_news(void *context)
{
    const struct publisher *publisher = context;
    publisher->on_news(publisher->context);
}

void publisher_join(struct publisher *publisher, const struct config *config)
{
    struct cluster_host host = {&publisher->workers->router,
                                publisher->health,
                                publisher->handover_manager,
                                publisher->roster,
                                resolve_for_cluster,
                                tell_news,
                                publisher,
                                publisher->past.is_moving_in};
    publisher->cluster = cluster_new(&host, config, publisher->past.membership);
    json_decref(publisher->past.membership);
    publisher->past.membership = NULL;
}

bool publisher_needs_pause(const struct publisher *publisher)
{
    return publisher->cluster && cluster_wants_pause(publisher->cluster);
}

static bool can_install(struct publisher *publisher)
{
    return workers_are_settled(publisher->workers) &&
           (!publisher_needs_pause(publisher) || write_pause_begin(&publisher->pause));
}

bool publisher_admits(struct publisher *publisher, struct ring_set *ring_set)
{
    if (!publisher->cluster)
        return can_install(publisher) &&
               (!publisher->snapshot ||
                write_pause_admits(&publisher->pause, publisher->snapshot->config,
                                   ring_set_config(ring_set)));
    if (!publisher->offered)
        offer(publisher, ring_set);
    return cluster_can_build(publisher->cluster) && can_install(publisher);
}

char *publisher_publish(struct publisher *publisher, struct ring_set *ring_set)
{
    ring_set_retain(ring_set);
    ring_set_release(publisher->ring_set);
    publisher->ring_set = ring_set;
    if (publisher->cluster && publisher->offered != ring_set)
        offer(publisher, ring_set);
    if (!publisher->snapshot)
        return install_first(publisher, ring_set);
    dns_cache_keep_only(publisher->dns_cache, ring_set);
    return install(publisher, ring_set, publisher->snapshot, publisher->snapshot);
}

const struct config *publisher_config(const struct publisher *publisher)
{
    if (publisher->snapshot)
        return ring_set_config(publisher->ring_set);
    return publisher->past.is_recent ? publisher->past.snapshot->config : NULL;
}

/* A new address is only this member's vote. */
static void follow_cluster(struct publisher *publisher)
{
    if (dns_cache_take_change(publisher->dns_cache))
        offer(publisher, publisher->ring_set);
    if (!can_install(publisher) ||
        !(health_take_change(publisher->health) || cluster_wants_snapshot(publisher->cluster)))
        return;
    char *handover =
        install(publisher, publisher->ring_set, publisher->snapshot, publisher->snapshot);
    if (handover)
        LOG_LIMITED(LOG_INFO, "the cluster has changed its servers; %s", handover);
    free(handover);
}

void publisher_refresh(struct publisher *publisher)
{
    if (publisher->cluster) {
        follow_cluster(publisher);
        return;
    }
    if (!workers_are_settled(publisher->workers) ||
        !(dns_cache_take_change(publisher->dns_cache) || health_take_change(publisher->health) ||
          handover_manager_has_change(publisher->handover_manager)))
        return;
    char *handover = install(publisher, publisher->snapshot->map.ring_set, publisher->snapshot,
                             publisher->snapshot);
    if (handover)
        LOG_LIMITED(LOG_INFO, "a server has a new address; %s", handover);
    free(handover);
}

void publisher_hear(struct publisher *publisher, enum workers_report report)
{
    if (report == WORKERS_COMPLAINT) {
        recorder_review(publisher->recorder);
        health_hear_complaints(publisher->health);
    }
    if (report == WORKERS_COMPLAINT && publisher->cluster)
        cluster_nudge(publisher->cluster);
    if (report == WORKERS_SETTLED && publisher->cluster)
        cluster_settle(publisher->cluster);
    if (report == WORKERS_SETTLED) {
        health_settle(publisher->health, publisher->previous);
        handover_manager_settle(publisher->handover_manager);
        roster_settle(publisher->roster);
        snapshot_free(publisher->previous);
        publisher->previous = NULL;
        recorder_review(publisher->recorder);
    }
}

struct publisher *publisher_new(struct workers *workers, struct listeners *listeners,
                                struct dns_cache *dns_cache, void (*on_news)(void *context),
                                void *context)
{
    struct publisher *publisher = must_calloc(1, sizeof *publisher);
    *publisher = (struct publisher){
        .workers = workers,
        .listeners = listeners,
        .dns_cache = dns_cache,
        .health = health_new(&workers->router, on_news, context),
        .handover_manager = handover_manager_new(&workers->router, on_news, context),
        .roster = roster_new(&workers->router),
        .pause = {.router = &workers->router, .on_begun = on_news, .context = context},
        .on_news = on_news,
        .context = context,
    };
    return publisher;
}

void publisher_free(struct publisher *publisher)
{
    json_decref(publisher->past.membership);
    handover_manager_free(publisher->handover_manager);
    roster_free(publisher->roster);
    health_free(publisher->health);
    snapshot_free(publisher->previous);
    snapshot_free(publisher->snapshot);
    snapshot_free(publisher->past.snapshot);
    cluster_free(publisher->cluster);
    ring_set_release(publisher->ring_set);
    ring_set_release(publisher->offered);
    free(publisher);
}
