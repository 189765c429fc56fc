#include "admin/status_handover.h"

#include <stdlib.h>

#include "admin/status.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "route/routing.h"
#include "route/server.h"
#include "upkeep/handover.h"

static uint64_t whole_seconds(int64_t duration)
{
    return duration > 0 ? (uint64_t)((duration + SECOND - 1) / SECOND) : 0;
}

/* The latest change is the least far on. */
static void gather_phase(struct status_pool *pool, const struct routing *routing, unsigned index)
{
    for (const struct era *era = routing->eras; era < routing->eras + routing->era_count; era++) {
        if (era->phases[index] == ERA_IGNORED)
            continue;
        struct config_pool terms = era_terms(era, &routing->view, index);
        int64_t age = clock_now() - era->ended;
        int64_t lasts;
        pool->phase = era->phases[index];
        pool->handover_left = whole_seconds(era_readable_for(&terms) - age);
        if (era_phase_at(&terms, age, &lasts) == pool->phase && lasts != INT64_MAX)
            pool->phase_left = whole_seconds(lasts);
        return;
    }
}

static void add_owner(struct status_handover *status, const struct routing *routing,
                      const struct sweep *sweep, const struct era *era, struct location at)
{
    int number = view_endpoint(&era->view, at);
    const struct endpoint *endpoint = &routing->endpoints[number];
    const struct config_pool *pool = &era->view.config->pools[at.pool];
    struct status_owner *owner = &status->owners[status->owner_count++];
    *owner = (struct status_owner){
        .pool = pool->name,
        .config = &pool->servers[at.server],
        .resolved = endpoint->server->name,
        .is_removed = endpoint->is_removed,
        .sweep = sweep_progress(sweep, number),
    };
    if (endpoint->is_out)
        owner->sweep.state = SWEEP_OUT;
}

static void gather_owners(struct status_handover *status, const struct routing *routing,
                          const struct sweep *sweep)
{
    bool *seen = must_calloc(routing->endpoint_count, sizeof *seen);
    status->owners = must_calloc(routing->endpoint_count, sizeof *status->owners);
    for (const struct era *era = routing->eras; era < routing->eras + routing->era_count; era++) {
        ERA_EACH_MEMBER (era, at) {
            if (!seen[view_endpoint(&era->view, at)])
                add_owner(status, routing, sweep, era, at);
            seen[view_endpoint(&era->view, at)] = true;
        }
    }
    free(seen);
}

/* False once the server is in use again, or has been released again. */
static bool still_holds(const struct handover_history *history, size_t index,
                        const struct routing *routing)
{
    const char *name = history->releases[index].name;
    for (size_t i = 0; i < index; i++) {
        if (strcmp(history->releases[i].name, name) == 0)
            return false;
    }
    for (size_t i = 0; i < routing->endpoint_count; i++) {
        if (routing->endpoints[i].server && strcmp(routing->endpoints[i].server->name, name) == 0)
            return false;
    }
    return true;
}

void status_handover_gather(struct status *status, const struct routing *routing,
                            const struct handover *handover)
{
    const struct handover_history *history = handover_history(handover);
    struct status_handover *gathered = &status->handover;
    gathered->begun = history->begun;
    gathered->abandoned = history->abandoned;
    counters_add(gathered->losses, sweep_totals(handover_sweep(handover))->losses,
                 SWEEP_LOSS_COUNT);
    for (unsigned i = 0; i < status->pool_count; i++)
        gather_phase(&status->pools[i], routing, i);
    gather_owners(gathered, routing, handover_sweep(handover));
    for (size_t i = 0; i < history->release_count; i++) {
        if (still_holds(history, i, routing))
            gathered->releases[gathered->release_count++] = &history->releases[i];
    }
}
