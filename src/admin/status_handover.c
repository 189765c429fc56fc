#include "admin/status_handover.h"

#include <stdlib.h>

#include "admin/status.h"
#include "background/handover_manager.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "route/snapshot.h"
#include "server/server.h"

static uint64_t whole_seconds(int64_t duration)
{
    return duration > 0 ? (uint64_t)((duration + SECOND - 1) / SECOND) : 0;
}

/* The latest change is the least far on. */
static void gather_phase(struct status_pool *pool, const struct snapshot *snapshot, unsigned index)
{
    for (const struct handover *handover = snapshot->handovers;
         handover < snapshot->handovers + snapshot->handover_count; handover++) {
        if (handover->phases[index] == HANDOVER_IGNORED)
            continue;
        struct config_pool terms = handover_terms(handover, &snapshot->map, index);
        int64_t age = clock_now() - handover->began;
        int64_t lasts;
        pool->phase = handover->phases[index];
        pool->handover_left = whole_seconds(handover_readable_for(&terms) - age);
        if (handover_phase_at(&terms, age, &lasts) == pool->phase && lasts != INT64_MAX)
            pool->phase_left = whole_seconds(lasts);
        return;
    }
}

const struct status_pool *status_handover_hindmost(const struct status_pool *first)
{
    const struct status_pool *hindmost = first;
    for (const struct status_pool *zone = first; zone < first + first->config->zone_count; zone++) {
        if (zone->phase == HANDOVER_IGNORED)
            continue;
        if (hindmost->phase == HANDOVER_IGNORED || zone->phase < hindmost->phase ||
            (zone->phase == hindmost->phase && zone->handover_left > hindmost->handover_left))
            hindmost = zone;
    }
    return hindmost;
}

static void add_owner(struct status_handover *status, const struct snapshot *snapshot,
                      const struct sweep *sweep, const struct handover *handover,
                      struct location at)
{
    int number = server_map_endpoint(&handover->map, at);
    const struct endpoint *endpoint = &snapshot->endpoints[number];
    const struct config_pool *pool = &handover->map.config->pools[at.pool];
    struct status_owner *owner = &status->owners[status->owner_count++];
    *owner = (struct status_owner){
        .pool = pool,
        .config = &pool->servers[at.server],
        .resolved = endpoint->server->name,
        .is_removed = endpoint->is_removed,
        .sweep = sweep_progress(sweep, number),
    };
    if (endpoint->is_out)
        owner->sweep.state = SWEEP_OUT;
}

static void gather_owners(struct status_handover *status, const struct snapshot *snapshot,
                          const struct sweep *sweep)
{
    bool *seen = must_calloc(snapshot->endpoint_count, sizeof *seen);
    status->owners = must_calloc(snapshot->endpoint_count, sizeof *status->owners);
    for (const struct handover *handover = snapshot->handovers;
         handover < snapshot->handovers + snapshot->handover_count; handover++) {
        HANDOVER_EACH_MEMBER (handover, at) {
            if (!seen[server_map_endpoint(&handover->map, at)])
                add_owner(status, snapshot, sweep, handover, at);
            seen[server_map_endpoint(&handover->map, at)] = true;
        }
    }
    free(seen);
}

/* False once the server is in use again, or has been released again. */
static bool still_holds(const struct handover_history *history, size_t index,
                        const struct snapshot *snapshot)
{
    const char *name = history->releases[index].name;
    for (size_t i = 0; i < index; i++) {
        if (strcmp(history->releases[i].name, name) == 0)
            return false;
    }
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        if (snapshot->endpoints[i].server && strcmp(snapshot->endpoints[i].server->name, name) == 0)
            return false;
    }
    return true;
}

void status_handover_gather(struct status *status, const struct snapshot *snapshot,
                            const struct handover_manager *manager)
{
    const struct handover_history *history = handover_manager_history(manager);
    struct status_handover *gathered = &status->handover;
    gathered->begun = history->begun;
    gathered->abandoned = history->abandoned;
    gathered->tally = history->tally;
    handover_tally_follow(&gathered->tally, snapshot);
    counters_add(gathered->losses, sweep_totals(handover_manager_sweep(manager))->losses,
                 SWEEP_LOSS_COUNT);
    for (unsigned i = 0; i < status->pool_count; i++)
        gather_phase(&status->pools[i], snapshot, i);
    gather_owners(gathered, snapshot, handover_manager_sweep(manager));
    for (size_t i = 0; i < history->release_count; i++) {
        if (still_holds(history, i, snapshot))
            gathered->releases[gathered->release_count++] = &history->releases[i];
    }
}
