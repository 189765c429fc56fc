#include "plan/plan.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/zone_match.h"

/* Entrances */

static void add_entrance(struct plan *plan, struct entrance entrance)
{
    plan->entrances = must_grow(plan->entrances, plan->entrance_count, sizeof entrance);
    plan->entrances[plan->entrance_count++] = entrance;
}

/* Sets `pool` to that of the listener on this address. False if there is none. */
static bool find_listener(const struct config *config, const struct address *address, int *pool)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        if (socket_address_overlaps(&config->listeners[i].address.socket, &address->socket)) {
            *pool = config->listeners[i].pool;
            return true;
        }
    }
    return false;
}

int plan_earlier_pool(const struct plan *plan, int pool)
{
    const struct config *before = ring_set_config(plan->before);
    const struct config *after = ring_set_config(plan->after);
    if (before->listed_pool_count == 1 && after->listed_pool_count == 1)
        return 0;
    return config_find_pool(before, after->pools[pool].name);
}

/* Clients stay with their listener's address. Those of a new address are taken to come from a
 * listener of the same kind. */
static void add_listener(struct plan *plan, const struct config_listener *listener)
{
    const struct config *before = ring_set_config(plan->before);
    struct entrance entrance = {CONFIG_NO_POOL, listener->pool, listener->address.text};
    bool routed = listener->pool == CONFIG_NO_POOL;
    if (!find_listener(before, &listener->address, &entrance.before_pool) &&
        !(routed && config_has_listener(before, CONFIG_NO_POOL))) {
        int pool = routed ? ring_set_config(plan->after)->default_pool : listener->pool;
        entrance.before_pool = plan_earlier_pool(plan, pool);
        if (entrance.before_pool == CONFIG_NO_POOL)
            return;
    }
    if (entrance.before_pool == CONFIG_NO_POOL && entrance.after_pool == CONFIG_NO_POOL)
        entrance.listener = NULL;
    add_entrance(plan, entrance);
}

void plan_init(struct plan *plan, const struct ring_set *before, const struct ring_set *after)
{
    *plan = (struct plan){.before = before, .after = after};
    const struct config *config = ring_set_config(after);
    for (size_t i = 0; i < config->listener_count; i++)
        add_listener(plan, &config->listeners[i]);
}

void plan_fini(struct plan *plan)
{
    for (size_t i = 0; i < plan->flow_count; i++) {
        free(plan->flows[i].selectors);
        movement_fini(&plan->flows[i].movement);
    }
    free(plan->flows);
    free(plan->entrances);
}

static void keep_to(struct plan *plan, struct entrance entrance)
{
    plan->entrance_count = 0;
    add_entrance(plan, entrance);
}

bool plan_keep_to_pool(struct plan *plan, const char *name)
{
    plan->narrowed = true;
    int before = config_find_pool(ring_set_config(plan->before), name);
    int after = config_find_pool(ring_set_config(plan->after), name);
    for (size_t i = 0; i < plan->entrance_count; i++) {
        struct entrance entrance = plan->entrances[i];
        if (after != CONFIG_NO_POOL ? entrance.after_pool == after
                                    : before != CONFIG_NO_POOL && entrance.before_pool == before) {
            keep_to(plan, entrance);
            return true;
        }
    }
    if (before == CONFIG_NO_POOL || after == CONFIG_NO_POOL)
        return false;
    keep_to(plan, (struct entrance){before, after, NULL});
    return true;
}

/* Flows */

static unsigned pool_for(const struct ring_set *ring_set, int own_pool, struct slice key)
{
    return (unsigned)ring_set_resolve(ring_set, own_pool, key).pool;
}

static void add_flows(struct plan *plan, unsigned before, unsigned after)
{
    const struct config_pool *first = &ring_set_config(plan->after)->pools[after];
    struct zone_match match = zone_match_find(&ring_set_config(plan->before)->pools[before], first);
    for (unsigned zone = 0, pair = 0; zone < config_zone_span(first); zone++) {
        if (match.origins[zone] == ZONE_MATCH_NONE)
            continue;
        plan->flows = must_grow(plan->flows, plan->flow_count, sizeof *plan->flows);
        struct flow *flow = &plan->flows[plan->flow_count++];
        *flow = (struct flow){.before_pool = before,
                              .after_pool = after,
                              .pair_index = pair++,
                              .pair_count = match.pair_count};
        movement_init(&flow->movement, plan->before, before + (unsigned)match.origins[zone],
                      plan->after, after + zone);
    }
}

/* The first of the key's flows, which are added if they are new. */
static struct flow *flows_for(struct plan *plan, const struct entrance *entrance, struct slice key)
{
    unsigned before = pool_for(plan->before, entrance->before_pool, key);
    unsigned after = pool_for(plan->after, entrance->after_pool, key);
    for (size_t i = 0; i < plan->flow_count; i++) {
        if (plan->flows[i].before_pool == before && plan->flows[i].after_pool == after)
            return &plan->flows[i];
    }
    size_t first = plan->flow_count;
    add_flows(plan, before, after);
    return &plan->flows[first];
}

static void select_keys(struct flow *flow, const struct entrance *entrance, const char *prefix)
{
    for (size_t i = 0; i < flow->selector_count; i++) {
        const struct selector *known = &flow->selectors[i];
        if (known->listener == entrance->listener && strcmp(known->prefix, prefix) == 0)
            return;
    }
    flow->selectors = must_grow(flow->selectors, flow->selector_count, sizeof *flow->selectors);
    flow->selectors[flow->selector_count++] = (struct selector){entrance->listener, prefix};
}

static void add_selector(struct plan *plan, const struct entrance *entrance, const char *prefix)
{
    struct flow *flows = flows_for(plan, entrance, slice_of(prefix));
    for (unsigned i = 0; i < flows->pair_count; i++)
        select_keys(&flows[i], entrance, prefix);
}

/* A key goes the way of the longest prefix that it has among the routes of both files. */
static void find_flows(struct plan *plan)
{
    const struct config *before = ring_set_config(plan->before);
    const struct config *after = ring_set_config(plan->after);
    for (size_t i = 0; i < plan->entrance_count; i++) {
        const struct entrance *entrance = &plan->entrances[i];
        add_selector(plan, entrance, "");
        for (size_t j = 0; entrance->after_pool == CONFIG_NO_POOL && j < after->route_count; j++)
            add_selector(plan, entrance, after->routes[j].prefix);
        for (size_t j = 0; entrance->before_pool == CONFIG_NO_POOL && j < before->route_count; j++)
            add_selector(plan, entrance, before->routes[j].prefix);
    }
}

bool plan_expect_keys(struct plan *plan)
{
    for (size_t i = 0; i < plan->entrance_count; i++) {
        struct entrance entrance = plan->entrances[i];
        if (entrance.before_pool == CONFIG_NO_POOL && entrance.after_pool == CONFIG_NO_POOL)
            keep_to(plan, entrance);
    }
    for (size_t i = 1; i < plan->entrance_count; i++) {
        if (plan->entrances[i].before_pool != plan->entrances[0].before_pool ||
            plan->entrances[i].after_pool != plan->entrances[0].after_pool)
            return false;
    }
    plan->uses_keys = true;
    find_flows(plan);
    return plan->entrance_count > 0;
}

void plan_count_key(struct plan *plan, struct slice key)
{
    const struct entrance *entrance = &plan->entrances[0];
    struct flow *flows = flows_for(plan, entrance, key);
    struct slice before = ring_set_resolve(plan->before, entrance->before_pool, key).stored;
    struct slice after = ring_set_resolve(plan->after, entrance->after_pool, key).stored;
    for (unsigned i = 0; i < flows->pair_count; i++)
        movement_count_key(&flows[i].movement, before, after);
}

/* The new pool's value of a text option, or the old pool's if it has none. */
static const char *option_text(const struct flow *flow, enum placement_option_id id)
{
    const char *text = placement_options_text(&flow->movement.after.pool->placement, id);
    return *text ? text : placement_options_text(&flow->movement.before.pool->placement, id);
}

static bool option_differs(const struct flow *flow, enum placement_option_id id)
{
    return strcmp(placement_options_text(&flow->movement.before.pool->placement, id),
                  placement_options_text(&flow->movement.after.pool->placement, id)) != 0;
}

bool flow_depends_on_keys(const struct flow *flow)
{
    return option_differs(flow, PLACEMENT_HASH_TAG) || option_differs(flow, PLACEMENT_HASH_STOP) ||
           option_differs(flow, PLACEMENT_UNHASHED_PREFIX);
}

/* Whoever sets a tag, a stop or an unhashed prefix has keys with it, so the made-up keys have it
 * too. */
static void estimate(struct flow *flow)
{
    struct movement *movement = &flow->movement;
    const char *prefix = flow->selectors[0].prefix;
    const char *tag = option_text(flow, PLACEMENT_HASH_TAG);
    const char *stop = option_text(flow, PLACEMENT_HASH_STOP);
    /* A tag or a stop inside the route's prefix may give all of these keys one hash. */
    bool spread = (!*tag || !strchr(prefix, *tag)) && (!*stop || !strstr(prefix, stop));
    if (spread && placement_hash_alike(movement->before.placement, movement->after.placement)) {
        movement_count_arcs(movement);
        return;
    }
    const char *unhashed = option_text(flow, PLACEMENT_UNHASHED_PREFIX);
    if (slice_starts_with(slice_of(unhashed), slice_of(prefix)))
        prefix = unhashed;
    struct survey sample;
    survey_init(&sample, prefix, tag);
    survey_end_with(&sample, stop);
    movement_count_sample(movement, &sample);
}

void plan_finish(struct plan *plan)
{
    if (!plan->uses_keys)
        find_flows(plan);
    for (size_t i = 0; i < plan->flow_count; i++) {
        if (!plan->uses_keys)
            estimate(&plan->flows[i]);
        movement_finish(&plan->flows[i].movement);
    }
}

/* Pools */

bool plan_pool_has(const struct plan_pool *pool, const struct flow *flow)
{
    return (int)flow->after_pool == pool->after_pool || (int)flow->before_pool == pool->before_pool;
}

bool plan_pool_is_reached(const struct plan *plan, const struct plan_pool *pool)
{
    for (size_t i = 0; i < plan->flow_count; i++) {
        if (plan_pool_has(pool, &plan->flows[i]))
            return true;
    }
    return false;
}

/* Takes the first of the flows between two pools. */
static void add_figures(struct plan_pool *pool, const struct flow *flows, double weight)
{
    weight /= flows->pair_count;
    for (unsigned i = 0; i < flows->pair_count; i++) {
        const struct movement *movement = &flows[i].movement;
        pool->method = movement->method;
        pool->moved += weight * movement->moved;
        pool->least += weight * movement->least;
        pool->modulo += weight * movement->modulo;
    }
}

static void sum_up_keys(const struct plan *plan, struct plan_pool *pool)
{
    const struct flow *end = plan->flows + plan->flow_count;
    pool->method = METHOD_KEYS;
    for (const struct flow *flow = plan->flows; flow < end; flow += flow->pair_count)
        pool->keys += plan_pool_has(pool, flow) ? flow->movement.total : 0;
    for (const struct flow *flow = plan->flows; flow < end && pool->keys > 0;
         flow += flow->pair_count) {
        if (plan_pool_has(pool, flow))
            add_figures(pool, flow, (double)flow->movement.total / (double)pool->keys);
    }
}

static void take_own_flow(const struct plan *plan, struct plan_pool *pool)
{
    const struct flow *own = NULL;
    for (size_t i = 0; i < plan->flow_count; i += plan->flows[i].pair_count) {
        const struct movement *movement = &plan->flows[i].movement;
        if (!plan_pool_has(pool, &plan->flows[i]))
            continue;
        pool->partial = own != NULL;
        if (!own || strcasecmp(movement->before.pool->name, movement->after.pool->name) == 0)
            own = &plan->flows[i];
    }
    if (own)
        add_figures(pool, own, 1);
    else if (pool->after_pool == CONFIG_NO_POOL)
        pool->moved = pool->least = pool->modulo = 1;
}

struct plan_pool *plan_pools(const struct plan *plan, size_t *count)
{
    const struct config *before = ring_set_config(plan->before);
    const struct config *after = ring_set_config(plan->after);
    struct plan_pool *pools = must_calloc(before->pool_count + after->pool_count, sizeof *pools);
    *count = 0;
    for (int i = 0; i < (int)after->pool_count; i += (int)config_zone_span(&after->pools[i])) {
        const char *name = after->pools[i].name;
        bool added = config_find_pool(before, name) == CONFIG_NO_POOL;
        pools[(*count)++] = (struct plan_pool){.name = name,
                                               .status = added ? "added" : "kept",
                                               .before_pool = CONFIG_NO_POOL,
                                               .after_pool = i};
    }
    for (int i = 0; i < (int)before->pool_count; i += (int)config_zone_span(&before->pools[i])) {
        const char *name = before->pools[i].name;
        if (config_find_pool(after, name) == CONFIG_NO_POOL)
            pools[(*count)++] = (struct plan_pool){
                .name = name, .status = "removed", .before_pool = i, .after_pool = CONFIG_NO_POOL};
    }
    size_t wanted = 0;
    for (size_t i = 0; i < *count; i++) {
        (plan->uses_keys ? sum_up_keys : take_own_flow)(plan, &pools[i]);
        if (!plan->narrowed || plan_pool_is_reached(plan, &pools[i]))
            pools[wanted++] = pools[i];
    }
    *count = wanted;
    return pools;
}
