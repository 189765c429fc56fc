#include "report/json.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/escape.h"
#include "plan/forecast.h"
#include "plan/zone_changes.h"

static json_t *escaped_json(struct slice bytes, enum escape level)
{
    char *text = escape_text(bytes, level);
    json_t *string = must(json_string(text));
    free(text);
    return string;
}

json_t *json_of_text(const char *bytes)
{
    return bytes ? escaped_json(slice_of(bytes), ESCAPE_INVALID) : json_null();
}

json_t *json_of_key(struct slice key)
{
    return escaped_json(key, ESCAPE_AMBIGUOUS);
}

json_t *json_of_weight(double weight)
{
    return placement_weight_is_whole(weight) ? json_integer((json_int_t)weight) : json_real(weight);
}

json_t *json_of_placement(const struct config_pool *pool)
{
    char *text = placement_options_describe(&pool->placement);
    json_t *string = json_of_text(text);
    free(text);
    return string;
}

void json_set_named(json_t *object, const char *name, json_t *value)
{
    char *key = escape_text(slice_of(name), ESCAPE_INVALID);
    json_object_set_new(object, key, value);
    free(key);
}

static json_t *addresses_json(const struct config_server *servers, size_t count)
{
    json_t *addresses = must(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(addresses, json_of_text(servers[i].address.text));
    return addresses;
}

/* json_pack reads best with a member a line. */
/* clang-format off */

static json_t *shares_json(const struct shares *shares)
{
    json_t *servers = must(json_array());
    for (size_t i = 0; i < shares->pool->server_count; i++) {
        const struct config_server *server = &shares->pool->servers[i];
        json_array_append_new(servers, must(json_pack("{so so so sf sf}",
            "address", json_of_text(server->address.text),
            "name", json_of_text(server->name),
            "weight", json_of_weight(server->weight),
            "share", shares->servers[i].actual,
            "fair_share", shares->servers[i].fair)));
    }
    const struct config_pool *pool = shares->pool;
    return must(json_pack("{so ss so* sf sb so so*}",
        "placement", json_of_placement(shares->pool),
        "method", method_name(shares->method),
        "keys", shares->sample_size ? json_integer((json_int_t)shares->sample_size) : NULL,
        "skew", shares->skew,
        "lopsided", shares_are_lopsided(shares),
        "servers", servers,
        "drained", pool->drained_count ? addresses_json(pool->drained, pool->drained_count) : NULL));
}

static json_t *zones_shares_json(const struct shares *first)
{
    json_t *zones = must(json_object());
    double skew = 0;
    bool is_lopsided = false;
    for (const struct shares *zone = first; zone < first + first->pool->zone_count; zone++) {
        json_set_named(zones, zone->pool->zone, shares_json(zone));
        skew = fmax(skew, zone->skew);
        is_lopsided |= shares_are_lopsided(zone);
    }
    return must(json_pack("{so ss sf sb so}",
        "placement", json_of_placement(first->pool),
        "method", method_name(first->method),
        "skew", skew,
        "lopsided", is_lopsided,
        "zones", zones));
}

static json_t *servers_json(const struct movement *movement)
{
    json_t *servers = must(json_array());
    for (size_t i = 0; i < movement->server_count; i++) {
        const struct movement_server *server = &movement->servers[i];
        json_array_append_new(servers, must(json_pack("{so so ss sf sf}",
            "address", json_of_text(server->server->address.text),
            "name", json_of_text(server->server->name),
            "status", !server->in_before ? "added" : server->in_after ? "kept" : "removed",
            "before", server->before,
            "after", server->after)));
    }
    return servers;
}

static json_t *moves_json(const struct movement *movement)
{
    json_t *moves = must(json_array());
    for (size_t i = 0; i < movement->move_count; i++) {
        const struct move *move = &movement->moves[i];
        json_array_append_new(moves, must(json_pack("{so so sf}",
            "from", json_of_text(movement->servers[move->from].server->address.text),
            "to", json_of_text(movement->servers[move->to].server->address.text),
            "share", move->share)));
    }
    return moves;
}

static json_t *forecast_json(const struct plan *plan, const struct flow *flow)
{
    struct forecast forecast;
    if (!forecast_init(&forecast, plan, flow))
        return json_null();
    json_t *phases = must(json_array());
    for (size_t i = 0; i < forecast.phase_count; i++) {
        const struct forecast_phase *phase = &forecast.phases[i];
        json_array_append_new(phases, must(json_pack("{ss sf so?}",
            "phase", handover_phase_names[phase->phase],
            "from_seconds", (double)phase->from / SECOND,
            "to_seconds", phase->to != INT64_MAX ? json_real((double)phase->to / SECOND) : NULL)));
    }
    json_t *removed = must(json_array());
    for (size_t i = 0; i < forecast.removed_count; i++)
        json_array_append_new(removed, json_of_text(forecast.removed[i]->address.text));
    json_t *json = must(json_pack("{sb so sf si so sf}",
        "keeps_keys", forecast.keeps_keys,
        "phases", phases,
        "reads_move_from_seconds", (double)forecast.reads_move_from / SECOND,
        "sweep_rate", (int)forecast.sweep_rate,
        "removed", removed,
        "keep_removed_seconds", (double)forecast.removed_are_read_for / SECOND));
    forecast_fini(&forecast);
    return json;
}

static json_t *flow_json(const struct plan *plan, const struct flow *flow)
{
    json_t *selectors = must(json_array());
    for (size_t i = 0; i < flow->selector_count; i++) {
        json_array_append_new(selectors, must(json_pack("{so so}",
            "listener", json_of_text(flow->selectors[i].listener),
            "prefix", json_of_text(flow->selectors[i].prefix))));
    }
    const struct movement *movement = &flow->movement;
    bool sampled = movement->method == METHOD_SAMPLED;
    bool has_zones = movement->before.pool->zone || movement->after.pool->zone;
    return must(json_pack("{so so so* so* so ss so* so* so* sf sf sf so so so}",
        "from_pool", json_of_text(movement->before.pool->name),
        "to_pool", json_of_text(movement->after.pool->name),
        "from_zone", has_zones ? json_of_text(movement->before.pool->zone) : NULL,
        "to_zone", has_zones ? json_of_text(movement->after.pool->zone) : NULL,
        "selectors", selectors,
        "method", method_name(movement->method),
        "keys", movement->method != METHOD_EXACT ? json_integer((json_int_t)movement->total) : NULL,
        "sample", sampled ? json_of_text(movement->sample.text) : NULL,
        "margin", sampled ? json_real(survey_margin(movement->moved, movement->total)) : NULL,
        "moved", movement->moved,
        "least", movement->least,
        "modulo", movement->modulo,
        "servers", servers_json(movement),
        "moves", moves_json(movement),
        "handover", forecast_json(plan, flow)));
}

static void add_zone(json_t *zones, const struct config_pool *zone, const char *status,
                     const char *from)
{
    json_set_named(zones, zone->zone, must(json_pack("{ss so so}",
        "status", status,
        "from_zone", json_of_text(from),
        "servers", addresses_json(zone->servers, zone->server_count))));
}

static json_t *zones_json(const struct zone_changes *changes)
{
    json_t *zones = must(json_object());
    for (size_t i = 0; i < changes->after->zone_count; i++) {
        int origin = changes->match.origins[i];
        if (origin == ZONE_MATCH_NONE)
            add_zone(zones, &changes->after[i], "added", NULL);
        else
            add_zone(zones, &changes->after[i], "kept", changes->before[origin].zone);
    }
    for (size_t i = 0; i < changes->removed_count; i++)
        add_zone(zones, changes->removed[i], "removed", NULL);
    return zones;
}

static json_t *crossings_json(const struct zone_changes *changes)
{
    json_t *crossings = must(json_array());
    for (size_t i = 0; i < changes->crossing_count; i++) {
        const struct zone_crossing *crossing = &changes->crossings[i];
        json_array_append_new(crossings, must(json_pack("{so so sI}",
            "from_zone", json_of_text(crossing->from->zone),
            "to_zone", json_of_text(crossing->to->zone),
            "count", (json_int_t)crossing->count)));
    }
    return crossings;
}

static json_t *plan_pool_json(const struct plan *plan, const struct plan_pool *pool)
{
    json_t *flows = must(json_array());
    struct zone_changes changes;
    bool has_zones = false;
    for (const struct flow *flow = plan->flows; flow < plan->flows + plan->flow_count; flow++) {
        if (plan_pool_has(pool, flow))
            json_array_append_new(flows, flow_json(plan, flow));
        if ((int)flow->after_pool == pool->after_pool && !has_zones)
            has_zones = zone_changes_find(&changes, plan, flow);
    }
    return must(json_pack("{sf sf sf ss so* sb ss so* so* so}",
        "moved", pool->moved,
        "least", pool->least,
        "modulo", pool->modulo,
        "method", method_name(pool->method),
        "keys", plan->uses_keys ? json_integer((json_int_t)pool->keys) : NULL,
        "partial", pool->partial,
        "status", pool->status,
        "zones", has_zones ? zones_json(&changes) : NULL,
        "crossings", has_zones ? crossings_json(&changes) : NULL,
        "flows", flows));
}

/* clang-format on */

json_t *json_of_shares(const struct shares *pools, size_t count)
{
    json_t *by_name = must(json_object());
    for (size_t i = 0; i < count; i += config_zone_span(pools[i].pool))
        json_set_named(by_name, pools[i].pool->name,
                       pools[i].pool->zone ? zones_shares_json(&pools[i]) : shares_json(&pools[i]));
    return must(json_pack("{so}", "pools", by_name));
}

json_t *json_of_plan(const struct plan *plan)
{
    json_t *by_name = must(json_object());
    size_t count;
    struct plan_pool *pools = plan_pools(plan, &count);
    for (size_t i = 0; i < count; i++)
        json_set_named(by_name, pools[i].name, plan_pool_json(plan, &pools[i]));
    free(pools);
    return must(json_pack("{so}", "pools", by_name));
}

void json_write_document(FILE *out, json_t *document)
{
    json_dumpf(document, out, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    fputc('\n', out);
    json_decref(document);
}
