#include "background/health.h"

#include <stdlib.h>

#include "background/membership.h"
#include "background/monitor.h"
#include "base/alloc.h"
#include "copies/invalidation.h"
#include "copies/router.h"
#include "server/server.h"

struct health {
    struct router *router;
    struct monitor **monitors; /* by endpoint */
    size_t monitor_count;
    struct membership *membership;
    bool has_changed;
    struct task news;
    void (*on_news)(void *context);
    void *context;
};

void health_prepare(struct health *health, struct snapshot *snapshot,
                    const struct snapshot *previous)
{
    health->has_changed = false;
    /* A cluster's state says which servers have joined. */
    if (!snapshot->is_shared)
        membership_review(health->membership, snapshot, previous);
    while (health->monitor_count < snapshot->endpoint_count)
        health->monitors =
            must_grow(health->monitors, health->monitor_count++, sizeof(struct monitor *));
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (!server)
            continue;
        if (!health->monitors[i])
            health->monitors[i] =
                monitor_new(health->router, server, (int)i, health->membership, &health->news);
        snapshot->has_pending |= snapshot->endpoints[i].is_pending = server->is_pending;
        snapshot->endpoints[i].has_joined =
            server->has_joined || (server->remembered != 0 && server->journal_roles != 0);
    }
    invalidation_change_begins(snapshot, previous);
}

void health_settle(struct health *health, const struct snapshot *previous)
{
    const struct snapshot *snapshot = health->router->current;
    invalidation_change_ended(snapshot, previous);
    for (size_t i = 0; i < health->monitor_count; i++) {
        if (snapshot->endpoints[i].server) {
            monitor_review(health->monitors[i]);
        } else if (health->monitors[i]) {
            monitor_free(health->monitors[i]);
            health->monitors[i] = NULL;
        }
    }
}

void health_hear_complaints(struct health *health)
{
    for (size_t i = 0; i < health->monitor_count; i++) {
        if (health->monitors[i])
            monitor_hear_complaints(health->monitors[i]);
    }
}

void health_attend(struct health *health, int endpoint, bool needs_probe)
{
    monitor_review(health->monitors[endpoint]);
    if (needs_probe)
        monitor_probe_afresh(health->monitors[endpoint]);
}

void health_probe_afresh(struct health *health)
{
    for (size_t i = 0; i < health->monitor_count; i++) {
        if (health->monitors[i])
            monitor_probe_afresh(health->monitors[i]);
    }
}

bool health_take_change(struct health *health)
{
    bool has_changed = health->has_changed;
    health->has_changed = false;
    return has_changed;
}

bool health_awaits_names(const struct health *health)
{
    return membership_awaits_names(health->membership);
}

int64_t health_members_known_since(const struct health *health)
{
    return membership_known_since(health->membership);
}

void health_know_members_since(struct health *health, int64_t time)
{
    membership_know_since(health->membership, time);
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
        .router = router, .membership = membership_new(), .on_news = on_news, .context = context};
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
    membership_free(health->membership);
    free(health);
}
