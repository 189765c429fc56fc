#include "upkeep/health.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "proxy/router.h"
#include "route/server.h"
#include "upkeep/monitor.h"

#define TOMBSTONES_MAX 1024

/* A server that left with stale keys, in case it is ever listed again. */
struct tombstone {
    struct socket_address address; /* empty for a free place */
    uint64_t identity;
};

struct health {
    struct router *router;
    struct monitor **monitors; /* by endpoint */
    size_t monitor_count;
    struct tombstone *tombstones; /* a ring, or NULL */
    size_t burials;
    bool pools_have_changed; /* in the change that is settling */
    bool has_changed;
    struct task news;
    void (*on_news)(void *context);
    void *context;
};

static void bury(struct health *health, const struct server *server)
{
    if (!health->tombstones)
        health->tombstones = must_calloc(TOMBSTONES_MAX, sizeof *health->tombstones);
    health->tombstones[health->burials++ % TOMBSTONES_MAX] =
        (struct tombstone){server->address, server->identity};
}

static void watch_over(struct health *health, struct server *server, size_t endpoint)
{
    struct monitor *monitor = monitor_new(health->router, server, (int)endpoint, &health->news);
    health->monitors[endpoint] = monitor;
    for (size_t i = 0; i < health->burials && i < TOMBSTONES_MAX; i++) {
        struct tombstone *tombstone = &health->tombstones[i];
        if (socket_address_compare(&tombstone->address, &server->address) == 0) {
            monitor_suspect(monitor, tombstone->identity);
            *tombstone = (struct tombstone){0};
        }
    }
}

/* Journals know pools by their numbers. */
static bool pools_are_alike(const struct view *a, const struct view *b)
{
    for (size_t i = 0; i < a->config->pool_count && i < b->config->pool_count; i++) {
        if (strcmp(a->config->pools[i].name, b->config->pools[i].name) != 0)
            return false;
    }
    return view_routes_alike(a, b);
}

void health_prepare(struct health *health, const struct routing *routing,
                    const struct routing *previous)
{
    health->has_changed = false;
    health->pools_have_changed = previous && !pools_are_alike(&previous->view, &routing->view);
    while (health->monitor_count < routing->endpoint_count)
        health->monitors =
            must_grow(health->monitors, health->monitor_count++, sizeof(struct monitor *));
    for (size_t i = 0; i < routing->endpoint_count; i++) {
        struct server *server = routing->endpoints[i].server;
        if (server && !health->monitors[i])
            watch_over(health, server, i);
        if (server && health->pools_have_changed)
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
    if (server->is_swept ? journal_summarise(server->journal).needs_purge : server->has_journal)
        bury(health, server);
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
    *health = (struct health){.router = router, .on_news = on_news, .context = context};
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
    free(health->tombstones);
    free(health);
}
