#include "admin/status_json_pools.h"

#include <math.h>

#include "admin/share_cache.h"
#include "admin/status.h"
#include "admin/status_json_traffic.h"
#include "admin/status_stand_ins.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "report/colour.h"
#include "report/json.h"
#include "route/snapshot.h"

/* `offset` is the place of the zone's first server among the pool's. */
static json_t *ring_json(const struct cached_shares *cached, size_t offset)
{
    json_t *owners = must(json_array());
    for (size_t i = 0; i < COUNT_OF(cached->owners); i++)
        json_array_append_new(owners, json_integer((json_int_t)offset + cached->owners[i]));
    return owners;
}

static json_t *limits_json(const struct dialect *dialect)
{
    json_t *limits = must(json_array());
    const char *limit;
    for (unsigned next = 0; (limit = dialect_next_limit(dialect, &next));)
        json_array_append_new(limits, json_of_text(limit));
    return limits;
}

static json_t *detours_json(const struct pool_stats *stats)
{
    json_t *reasons = must(json_object());
    for (size_t i = 0; i < DETOUR_COUNT; i++)
        json_object_set_new(reasons, detour_names[i], json_integer((json_int_t)stats->detours[i]));
    return reasons;
}

/* json_pack reads best with a member a line. */
/* clang-format off */

/* `share` is NULL while it is being worked out. */
static json_t *server_json(const struct status_server *server, const struct share *share)
{
    json_t *object = must(json_pack("{so so so so sb ss so so? so so so? ss sI sI sI sb}",
        "address", json_of_text(server->config->address.text),
        "name", json_of_text(server->config->name),
        "resolved", json_of_text(server->resolved),
        "weight", json_of_weight(server->config->weight),
        "repeat", server->is_repeat,
        "state", server_state_names[server->state],
        "problem", json_of_text(server->problem),
        "out_seconds",
            server->out_since ? json_integer((clock_now() - server->out_since) / SECOND) : NULL,
        "version", json_of_text(server->dialect.version[0] ? server->dialect.version : NULL),
        "limitations", limits_json(&server->dialect),
        "share", share ? json_real(share->actual) : NULL,
        "colour", colour_of(server->config).text,
        "outages", (json_int_t)server->outages,
        "stale_keys", (json_int_t)server->journal.stale,
        "guest_keys", (json_int_t)server->journal.guests,
        "purge_pending", server->journal.needs_purge));
    json_object_update_new(object, status_json_server_traffic(&server->stats));
    return object;
}

/* What a server of a zone has beside that. */
static json_t *member_json(const struct status_member *member, const char *zone)
{
    json_t *refill = member->refill == REFILL_NONE ? NULL : must(json_pack("{ss sf}",
        "state", refill_stage_names[member->refill],
        "progress", member->progress));
    return must(json_pack("{so sb ss? so? sb}",
        "zone", json_of_text(zone),
        "readable", member->is_readable,
        "why_unreadable", member->why_unread,
        "refill", refill,
        "gap", member->has_gap));
}

static json_t *drained_json(const struct status_drained *drained, const char *zone)
{
    return must(json_pack("{so so so* so* ss sb}",
        "address", json_of_text(drained->config->address.text),
        "name", json_of_text(drained->config->name),
        "zone", zone ? json_of_text(zone) : NULL,
        "out", drained->is_out ? json_true() : NULL,
        "state", drained->is_draining ? "draining" : "drained",
        "can_switch_off", !drained->is_needed));
}

static json_t *phase_json(const struct status_pool *pool)
{
    return must(json_pack("{ss so? sI}",
        "phase", handover_phase_names[pool->phase],
        "phase_remaining_seconds",
            pool->phase_left > 0 ? json_integer((json_int_t)pool->phase_left) : NULL,
        "remaining_seconds", (json_int_t)pool->handover_left));
}

static json_t *handover_json(const struct status_pool *pool)
{
    json_t *handover = phase_json(status_handover_hindmost(pool));
    json_object_update_new(handover, must(json_pack("{sI sI}",
        "moved", (json_int_t)pool->stats.old_copies[OLD_COPY_MOVED],
        "discarded", (json_int_t)pool->stats.old_copies[OLD_COPY_DISCARDED])));
    return handover;
}

/* `cached` is NULL if it has no shares. */
static json_t *zone_json(const struct status_pool *zone, const struct cached_shares *cached,
                         size_t offset)
{
    return must(json_pack("{sb ss? so? so so?}",
        "own", zone->config->is_own_zone,
        "method", cached ? method_name(cached->shares.method) : NULL,
        "skew", cached ? json_real(cached->shares.skew) : NULL,
        "handover", phase_json(zone),
        "ring", cached ? ring_json(cached, offset) : NULL));
}

/* What a pool with zones has beside the members of a plain one. Takes `zones`. */
static json_t *replication_json(const struct status_pool *pool, json_t *zones)
{
    return must(json_pack("{so sf sf so sI}",
        "zones", zones,
        "single_copy_share", pool->copies.single,
        "no_copy_share", pool->copies.none,
        "other_zone_reads", detours_json(&pool->stats),
        "refusals", (json_int_t)pool->stats.refusals));
}

/* What the zones of a pool add up to. A pool without zones counts as one. */
struct parts {
    json_t *servers;
    json_t *drained;
    json_t *zones;
    const struct cached_shares *shown; /* the proxy's own zone's, or else the first; or NULL */
    size_t shown_offset;
    double skew; /* the worst */
};

/* clang-format on */

/* Null unless another pool lists the server too. */
static json_t *part_json(const struct status *status, unsigned pool, size_t server)
{
    const struct snapshot *snapshot = status->snapshot;
    const struct server_stats *part =
        snapshot_part(snapshot, snapshot->map.endpoints[pool][server], pool);
    if (!part)
        return json_null();
    struct server_stats sum = {0};
    for (unsigned i = 0; i < status->threads; i++)
        COUNTERS_ADD(&sum, &part[i]);
    return status_json_server_traffic(&sum);
}

/* How clients' keys get to the pool. */
static json_t *routes_json(const struct config *config, int pool)
{
    json_t *prefixes = must(json_array());
    json_t *listeners = must(json_array());
    bool is_routed = config_has_listener(config, CONFIG_NO_POOL);
    for (size_t i = 0; is_routed && i < config->route_count; i++) {
        if (config->routes[i].pool == pool)
            json_array_append_new(prefixes, json_of_text(config->routes[i].prefix));
    }
    for (size_t i = 0; i < config->listener_count; i++) {
        if (config->listeners[i].pool == pool)
            json_array_append_new(listeners, json_of_text(config->listeners[i].address.text));
    }
    json_t *pools = must(json_array());
    for (unsigned i = 0; i < config->pool_count; i += config_zone_span(&config->pools[i])) {
        if ((int)i != pool && config_stand_in_pool(config, i) == pool)
            json_array_append_new(pools, json_of_text(config->pools[i].name));
    }
    return must(json_pack("{so sb so so}", "prefixes", prefixes, "default",
                          is_routed && config->default_pool == pool, "listeners", listeners,
                          "spare_for", pools));
}

static void add_zone(struct parts *parts, const struct status *status,
                     const struct status_pool *zone, const struct cached_shares *cached)
{
    const char *name = zone->config->zone;
    size_t offset = json_array_size(parts->servers);
    unsigned index = (unsigned)(zone - status->pools);
    json_t *stand_ins = status_stand_ins(status->snapshot, index);
    for (size_t i = 0; i < zone->server_count; i++) {
        json_t *server = server_json(&zone->servers[i], cached ? &cached->shares.servers[i] : NULL);
        json_object_set(server, "stand_ins", json_array_get(stand_ins, i));
        json_object_set_new(server, "in_pool", part_json(status, index, i));
        if (name)
            json_object_update_new(server, member_json(&zone->servers[i].member, name));
        json_array_append_new(parts->servers, server);
    }
    json_decref(stand_ins);
    for (size_t i = 0; i < zone->config->drained_count; i++)
        json_array_append_new(parts->drained, drained_json(&zone->drained[i], name));
    if (name)
        json_set_named(parts->zones, name, zone_json(zone, cached, offset));
    if (cached)
        parts->skew = fmax(parts->skew, cached->shares.skew);
    if (cached && (!parts->shown || zone->config->is_own_zone)) {
        parts->shown = cached;
        parts->shown_offset = offset;
    }
}

/* `pool` and `cached` are those of its first zone. `cached` is NULL while they are worked out. */
static json_t *pool_json(const struct status *status, const struct status_pool *pool,
                         const struct cached_shares *cached)
{
    struct parts parts = {must(json_array()), must(json_array()), .zones = must(json_object())};
    for (unsigned i = 0; i < config_zone_span(pool->config); i++)
        add_zone(&parts, status, &pool[i], cached && pool[i].server_count > 0 ? &cached[i] : NULL);
    /* clang-format off */
    json_t *object = must(json_pack("{so ss? so? so so sI so so so? sO*}",
        "placement", json_of_placement(pool->config),
        "method", parts.shown ? method_name(parts.shown->shares.method) : NULL,
        "skew", parts.shown ? json_real(parts.skew) : NULL,
        "routes", routes_json(status->config, (int)(pool - status->pools)),
        "traffic", status_json_pool_traffic(&pool->stats),
        "failovers", (json_int_t)pool->stats.failovers,
        "handover", handover_json(pool),
        "servers", parts.servers,
        "ring", parts.shown ? ring_json(parts.shown, parts.shown_offset) : NULL,
        "drained", json_array_size(parts.drained) > 0 ? parts.drained : NULL));
    /* clang-format on */
    if (pool->config->zone)
        json_object_update_new(object, replication_json(pool, json_incref(parts.zones)));
    json_decref(parts.drained);
    json_decref(parts.zones);
    return object;
}

json_t *status_json_pools(const struct status *status)
{
    const struct cached_shares *cached =
        status->ring_set ? share_cache_get(status->shares, status->ring_set) : NULL;
    json_t *by_name = must(json_object());
    for (size_t i = 0; i < status->pool_count; i += config_zone_span(status->pools[i].config)) {
        const struct status_pool *pool = &status->pools[i];
        json_set_named(by_name, pool->config->name,
                       pool_json(status, pool, cached ? &cached[i] : NULL));
    }
    return by_name;
}
