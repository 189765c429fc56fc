#include "zones/batch_consent.h"

#include "base/clock.h"
#include "server/server.h"

/* A frozen server goes out one `timeout` after a request has first failed, and the members then
 * need a moment to agree. */
#define AGREEING (500 * MILLISECOND)

enum trouble {
    TROUBLE_NONE,
    TROUBLE_FRESH, /* the cluster may be about to put the server out */
    TROUBLE_OURS,  /* it would have by now */
};

static enum trouble trouble_of(struct zone_batch *batch, int number)
{
    struct router *router = batch->key.router;
    const struct endpoint *endpoint = &router->current->endpoints[number];
    if (endpoint->is_out || (!endpoint->is_down && !endpoint->server->is_failing))
        return TROUBLE_NONE;
    int64_t age = loop_now(router->loop) - endpoint->server->failing_since;
    return age < endpoint->timeout + AGREEING ? TROUBLE_FRESH : TROUBLE_OURS;
}

static enum trouble find_trouble(struct zone_batch *batch, const struct destination *destination)
{
    enum trouble worst = trouble_of(batch, destination->home);
    for (unsigned i = 0; i < destination->other_count; i++) {
        enum trouble trouble = trouble_of(batch, destination->others[i].endpoint);
        worst = trouble > worst ? trouble : worst;
    }
    return worst;
}

static bool is_unread(const struct zone_batch *batch, const struct destination *destination)
{
    return destination->home == SERVER_MAP_NO_ENDPOINT ||
           snapshot_is_behind(batch->key.router->current, destination->home);
}

static bool is_held(const struct zone_batch *batch, const struct destination *destination)
{
    return agreement_holds(batch->key.router, batch->key.listener, batch->key.key, destination);
}

/* A zone that has been removed has no destination to compare. */
static bool has_lost_a_zone(struct zone_batch *batch)
{
    const struct router *router = batch->key.router;
    const struct config_pool *pool = zone_key_pool(&batch->key);
    if (!pool || !agreement_is_awaited(router))
        return false;
    const struct snapshot *agreed = router->current->agreed;
    int before = config_find_pool(agreed->config, pool->name);
    return before == CONFIG_NO_POOL ||
           agreed->config->pools[before].zone_count != pool->zone_count ||
           !server_map_routes_alike(&agreed->map, &router->current->map);
}

static enum agreement_verdict conclude(struct zone_batch *batch, bool awaits_commit,
                                       enum trouble trouble)
{
    struct router *router = batch->key.router;
    if (awaits_commit)
        return agreement_await(router, true, &batch->waiter);
    if (trouble != TROUBLE_FRESH)
        return trouble == TROUBLE_NONE ? AGREEMENT_ALLOWS : AGREEMENT_REFUSES;
    list_append(&router->waiters, &batch->waiter.link);
    return AGREEMENT_WAITS;
}

enum agreement_verdict batch_may_begin(struct zone_batch *batch)
{
    bool awaits_commit = has_lost_a_zone(batch);
    enum trouble worst = TROUBLE_NONE;
    EACH_PART (batch, part) {
        if (part->place.snapshot_number != UINT64_MAX &&
            (part->was_out || trouble_of(batch, part->place.home) == TROUBLE_NONE))
            continue;
        struct destination destination;
        zone_key_find(&batch->key, part->place.lineage, &destination);
        awaits_commit |= is_held(batch, &destination);
        enum trouble trouble = has_commands(batch) && !is_unread(batch, &destination)
                                   ? find_trouble(batch, &destination)
                                   : TROUBLE_NONE;
        worst = trouble > worst ? trouble : worst;
    }
    /* The commit may be waiting for the replay that this fill is part of. */
    if (awaits_commit && batch->kind == WRITE_FILL)
        return AGREEMENT_REFUSES;
    return conclude(batch, awaits_commit, worst);
}

enum agreement_verdict batch_may_omit(struct zone_batch *batch)
{
    if (batch->key.router->is_ending || !agreement_permits(batch->key.router))
        return AGREEMENT_REFUSES;
    bool awaits_commit = false;
    enum trouble worst = TROUBLE_NONE;
    EACH_PART (batch, part) {
        struct destination destination;
        if (!part->is_lost)
            continue;
        if (!zone_key_find(&batch->key, part->place.lineage, &destination)) {
            awaits_commit |= agreement_is_awaited(batch->key.router);
            continue;
        }
        awaits_commit |= is_held(batch, &destination);
        if (!is_unread(batch, &destination) && worst != TROUBLE_OURS)
            worst =
                find_trouble(batch, &destination) == TROUBLE_FRESH ? TROUBLE_FRESH : TROUBLE_OURS;
    }
    return conclude(batch, awaits_commit, worst);
}
