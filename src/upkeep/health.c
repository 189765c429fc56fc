#include "upkeep/health.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "proxy/router.h"
#include "route/server.h"
#include "upkeep/arrivals.h"
#include "upkeep/monitor.h"

struct health {
    struct router *router;
    struct monitor **monitors; /* by endpoint */
    size_t monitor_count;
    struct arrivals *arrivals;
    /* These two are of the change that is settling. */
    bool pools_have_changed;
    bool guests_may_leave;
    bool has_changed;
    struct task news;
    void (*on_news)(void *context);
    void *context;
};

/* Journals know pools by their numbers. */
static bool pools_are_alike(const struct view *a, const struct view *b)
{
    for (size_t i = 0; i < a->config->pool_count && i < b->config->pool_count; i++) {
        if (strcmp(a->config->pools[i].name, b->config->pools[i].name) != 0)
            return false;
    }
    return view_routes_alike(a, b);
}

static bool owners_are_alike(const struct view *before, const struct view *after)
{
    struct era era;
    era_init(&era, before, after, 0);
    bool are_alike = era_is_empty(&era);
    era_fini(&era);
    return are_alike;
}

static bool states_are_alike(const struct routing *before, const struct routing *after)
{
    for (size_t i = 0; i < before->endpoint_count; i++) {
        if (before->endpoints[i].is_out != after->endpoints[i].is_out)
            return false;
    }
    return true;
}

void health_prepare(struct health *health, struct routing *routing, const struct routing *previous)
{
    bool owners_change = previous && !owners_are_alike(&previous->view, &routing->view);
    health->has_changed = false;
    health->pools_have_changed = previous && !pools_are_alike(&previous->view, &routing->view);
    health->guests_may_leave =
        previous && (owners_change || routing->era_count > 0 ||
                     routing->config != previous->config || !states_are_alike(previous, routing));
    arrivals_review(health->arrivals, routing, previous);
    while (health->monitor_count < routing->endpoint_count)
        health->monitors =
            must_grow(health->monitors, health->monitor_count++, sizeof(struct monitor *));
    for (size_t i = 0; i < routing->endpoint_count; i++) {
        struct server *server = routing->endpoints[i].server;
        if (!server)
            continue;
        if (!health->monitors[i])
            health->monitors[i] =
                monitor_new(health->router, server, (int)i, health->arrivals, &health->news);
        routing->has_pending |= routing->endpoints[i].is_pending = server->is_pending;
        routing->endpoints[i].has_joined = server->has_joined;
        if (owners_change)
            journal_forget_owners(server->journal);
        if (health->pools_have_changed)
            journal_forget_pools(server->journal);
    }
}

struct host {
    const struct routing *routing;
    int endpoint;
};

static enum journal_guest judge_guest(void *context, struct slice key, int listener)
{
    const struct host *host = context;
    int pool = view_listener_pool(&host->routing->view, listener);
    if (pool == VIEW_POOL_GONE)
        return JOURNAL_GUEST_HAS_LEFT;
    struct destination destination;
    destination_find(&destination, host->routing, listener, pool, key);
    if (destination.home != host->endpoint)
        return JOURNAL_GUEST_HAS_LEFT;
    return destination.is_guest ? JOURNAL_GUEST_STAYS : JOURNAL_GUEST_IS_AT_HOME;
}

static void dismiss(struct health *health, size_t endpoint)
{
    const struct server *server = monitor_server(health->monitors[endpoint]);
    const struct routing *routing = health->router->current;
    for (size_t i = 0; i < routing->endpoint_count; i++) {
        struct server *twin = routing->endpoints[i].server;
        if (twin && twin->cache == server->cache)
            server_inherit(twin, server);
        if (twin && twin->heir_of == server)
            twin->heir_of = NULL;
    }
    monitor_free(health->monitors[endpoint]);
    health->monitors[endpoint] = NULL;
}

void health_settle(struct health *health)
{
    const struct routing *routing = health->router->current;
    for (size_t i = 0; i < health->monitor_count; i++) {
        struct server *server = routing->endpoints[i].server;
        if (!server && health->monitors[i])
            dismiss(health, i);
        if (!server)
            continue;
        if (health->pools_have_changed)
            journal_forget_pools(server->journal);
        if (health->guests_may_leave)
            journal_evict_folded_guests(server->journal);
        journal_judge_guests(server->journal, judge_guest, &(struct host){routing, (int)i});
        monitor_review(health->monitors[i]);
    }
}

void health_hear_complaints(struct health *health)
{
    for (size_t i = 0; i < health->monitor_count; i++) {
        if (health->monitors[i])
            monitor_hear_complaints(health->monitors[i]);
    }
}

bool health_take_change(struct health *health)
{
    bool has_changed = health->has_changed;
    health->has_changed = false;
    return has_changed;
}

static void tell_news(struct task *task)
{
    struct health *health = CONTAINER_OF(task, struct health, news);
    health->has_changed = true;
    health->on_news(health->context);
}

struct health *health_new(struct router *router, void (*on_news)(void *context), void *context)
{
    struct health *health = must_calloc(1, sizeof *health);
    *health = (struct health){
        .router = router, .arrivals = arrivals_new(), .on_news = on_news, .context = context};
    task_init(&health->news, tell_news);
    return health;
}

void health_free(struct health *health)
{
    for (size_t i = 0; i < health->monitor_count; i++) {
        if (health->monitors[i])
            monitor_free(health->monitors[i]);
    }
    task_cancel(&health->news);
    free(health->monitors);
    arrivals_free(health->arrivals);
    free(health);
}
