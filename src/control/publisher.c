#include "control/publisher.h"

#include <stdlib.h>

#include "background/handover_manager.h"
#include "background/health.h"
#include "base/alloc.h"
#include "base/log.h"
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

static struct snapshot *build_snapshot(struct publisher *publisher, struct ring_set *ring_set,
                                       const struct snapshot *previous)
{
    struct resolution resolution = {publisher->dns_cache, ring_set_config(ring_set)};
    size_t listener_count;
    int *listener_pools = listeners_pools(publisher->listeners, resolution.config, &listener_count);
    struct snapshot *snapshot = snapshot_new(&(struct snapshot_plan){
        .ring_set = ring_set,
        .previous = previous,
        .router_count = workers_router_count(publisher->workers),
        .book = &publisher->workers->book,
        .budget = &publisher->workers->journals,
        .listener_pools = listener_pools,
        .listener_count = listener_count,
        .resolve = resolve,
        .context = &resolution,
    });
    free(listener_pools);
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

/* Gives its servers what is known of them from a past that is not taken over whole. */
static void inherit_journals(const struct past *past, const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (server && past->distrusts_servers)
            invalidation_server_is_unknown(server, "mcring cannot read the state that it had left");
        for (size_t j = 0; server && past->snapshot && j < past->snapshot->endpoint_count; j++) {
            const struct server *earlier = past->snapshot->endpoints[j].server;
            if (earlier && socket_address_compare(&earlier->address, &server->address) == 0)
                invalidation_server_inherits(server, earlier);
        }
    }
}

/* `previous` is the snapshot that has been in use, in this process or an earlier one, or NULL. It
 * is freed once the new one has settled. `before` is the same, or else what build_inherited gave.
 */
static char *install(struct publisher *publisher, struct ring_set *ring_set,
                     struct snapshot *previous, const struct snapshot *before)
{
    struct snapshot *snapshot = build_snapshot(publisher, ring_set, before);
    if (!previous)
        inherit_journals(&publisher->past, snapshot);
    dns_cache_take_change(publisher->dns_cache);
    char *handover = handover_manager_prepare(publisher->handover_manager, snapshot, before);
    health_prepare(publisher->health, snapshot, previous);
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
    struct snapshot *inherited = resumed ? NULL : build_inherited(publisher, ring_set);
    if (resumed)
        handover_manager_resume(publisher->handover_manager, resumed, past->lapse);
    dns_cache_keep_only(publisher->dns_cache, ring_set);
    char *handover = install(publisher, ring_set, resumed, resumed ? resumed : inherited);
    snapshot_free(inherited);
    if (!resumed)
        snapshot_free(past->snapshot);
    *past = (struct past){0};
    return handover;
}

char *publisher_publish(struct publisher *publisher, struct ring_set *ring_set)
{
    if (!publisher->snapshot)
        return install_first(publisher, ring_set);
    dns_cache_keep_only(publisher->dns_cache, ring_set);
    return install(publisher, ring_set, publisher->snapshot, publisher->snapshot);
}

const struct config *publisher_config(const struct publisher *publisher)
{
    if (publisher->snapshot)
        return publisher->snapshot->config;
    return publisher->past.is_recent ? publisher->past.snapshot->config : NULL;
}

void publisher_refresh(struct publisher *publisher)
{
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
    };
    return publisher;
}

void publisher_free(struct publisher *publisher)
{
    handover_manager_free(publisher->handover_manager);
    roster_free(publisher->roster);
    health_free(publisher->health);
    snapshot_free(publisher->previous);
    snapshot_free(publisher->snapshot);
    snapshot_free(publisher->past.snapshot);
    free(publisher);
}
