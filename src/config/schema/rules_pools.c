/* A pool's ring and durations, and the same for its `previous`. */
#include <inttypes.h>
#include <time.h>

#include "config/schema/rules.h"

static bool check_fractions(const struct config_pool *pool, const struct node *list,
                            struct report *report)
{
    bool are_taken = true;
    for (size_t i = 0; i < pool->server_count; i++) {
        double weight = pool->servers[i].weight;
        if (placement_weight_is_whole(weight) || placement_takes_weight(&pool->placement, weight))
            continue;
        report_error(report, node_position_of(&list->children[i], "weight"),
                     "the scheme %s cannot take the fractional weight " PLACEMENT_WEIGHT_FORMAT
                     "; write a whole number, or use the scheme %s",
                     placement_scheme_name(pool->placement.scheme), weight,
                     placement_scheme_name(placement_scheme_at(0)));
        are_taken = false;
    }
    return are_taken;
}

/* Returns how many points the pool's ring has. After a mistake, which may hide a weight, it reports
 * nothing more. */
static uint64_t check_points(const struct config_pool *pool, const struct node *list,
                             const struct node *placement, struct report *report)
{
    if (!pool->placement.scheme || !check_fractions(pool, list, report) ||
        !placement_has_ring(&pool->placement))
        return 0;
    double total_weight = 0;
    size_t placed = 0;
    for (size_t i = 0; i < pool->server_count; i++) {
        total_weight += pool->servers[i].drain ? 0 : pool->servers[i].weight;
        placed += !pool->servers[i].drain;
    }
    uint64_t total = 0;
    for (size_t i = 0; i < pool->server_count && total_weight > 0; i++) {
        const struct config_server *server = &pool->servers[i];
        if (server->drain)
            continue;
        uint64_t points =
            placement_server_points(&pool->placement, server->weight, placed, total_weight);
        total += points;
        if (points > 0 || report->failed)
            continue;
        if (placement_uses_weights(&pool->placement))
            report_warning(report, node_position_of(&list->children[i], "weight"),
                           "the server " QUOTED " gets no keys, as its share of the weight rounds "
                           "to no points; raise its weight",
                           server->address.text);
        else
            report_error(report, node_position_of(placement, "points"),
                         "the ring has no points, as this mode makes them in fours; raise 'points' "
                         "to at least 4");
    }
    return total;
}

static void warn_of_rollout(const struct config_pool *pool, const struct node *node,
                            struct report *report)
{
    /* A new zone waits for it too. */
    if (pool->rollout > 0 && pool->handover == CONFIG_OFF && !pool->zone)
        report_warning(report, node_position_of(node, "rollout"),
                       "'rollout' does nothing while 'handover' is off; give that a duration");
    bool sweep_moves_keys = pool->sweep_after != CONFIG_OFF && pool->sweep_after < pool->handover;
    if (sweep_moves_keys && pool->sweep_after < pool->rollout && !report->failed)
        report_warning(
            report, node_position_of(node, "rollout"),
            "'rollout' is longer than 'sweep_after', but the sweep has to wait for every "
            "proxy's rollout to end; make 'sweep_after' as long");
}

static void check_drained(const struct config_pool *pool, const struct node *node,
                          const struct node *list, struct report *report)
{
    size_t drained = 0;
    for (size_t i = 0; i < pool->server_count; i++)
        drained += pool->servers[i].drain;
    if (drained == 0)
        return;
    struct position last = node_position_of(&list->children[pool->server_count - 1], "drain");
    if (drained == pool->server_count && pool->zone_count > 1)
        report_error(
            report, last,
            "every server of zone " QUOTED
            " is drained, so its keys have nowhere to go; remove one 'drain', or remove the zone",
            pool->zone);
    else if (drained == pool->server_count)
        report_error(report, last,
                     "every server is drained, so the keys have nowhere to go; remove one 'drain'");
    else if (pool->handover == CONFIG_OFF)
        report_warning(
            report, node_position_of(node, "handover"),
            "a drained server hands over no keys while 'handover' is off; give that a duration");
}

static void check_pools(const struct config *config, const struct node *pools,
                        struct report *report)
{
    uint64_t points = 0;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct node *node = &pools->children[config->pools[i].position];
        const struct node *list = rules_servers_node(pools, &config->pools[i]);
        rules_check_servers(config, &config->pools[i], list, report);
        check_drained(&config->pools[i], node, list, report);
        if (!config->cluster.name)
            warn_of_rollout(&config->pools[i], node, report);
        if (points > PLACEMENT_POINTS_MAX)
            continue;
        points += check_points(&config->pools[i], list, node_find(node, "placement"), report);
        if (points > PLACEMENT_POINTS_MAX)
            report_error(report, node->key_position,
                         "pool " QUOTED " brings the rings to %" PRIu64
                         " points, and the limit is %d; lower 'points' under 'placement', or the "
                         "weights",
                         node->key, points, PLACEMENT_POINTS_MAX);
    }
}

/* Where the keys were */

static void check_previous_servers(const struct config *config, const struct config_pool *earlier,
                                   const struct node *list, struct report *report)
{
    if (earlier->previous.server_count == 0) {
        if (list->kind == NODE_EMPTY || (list->kind == NODE_LIST && list->count == 0))
            report_error(report, list->key_position,
                         "there are no previous servers; list them, or leave 'servers' out if they "
                         "are the pool's own");
        return;
    }
    for (size_t i = 0; i < earlier->server_count; i++) {
        if (earlier->servers[i].drain)
            report_error(report, node_position_of(&list->children[i], "drain"),
                         "a previous server hands its keys over anyway; remove 'drain'");
        if (earlier->servers[i].discovery != DISCOVERY_NONE)
            report_error(report, list->children[i].position,
                         "previous servers cannot be discovered, as DNS has only today's; list "
                         "them, or leave 'servers' out if they are the pool's own");
    }
    rules_check_servers(config, earlier, list, report);
}

static void warn_of_idle_previous(const struct config_pool *pool, const struct node *block,
                                  struct report *report)
{
    const struct node *until = node_find(block, "until");
    if (!config_previous_holds(&pool->previous, time(NULL)))
        report_warning(report, until->position,
                       "'previous' does nothing, as " QUOTED " has passed; remove the block",
                       until->text);
    else if (!pool->previous.has_placement && pool->previous.server_count == 0)
        report_warning(report, block->key_position,
                       "'previous' does nothing, as it is the same as the pool; give it the "
                       "'placement' or the 'servers' that the keys were written by");
    else if (pool->handover == CONFIG_OFF)
        report_warning(report, block->key_position,
                       "'previous' finds no keys while 'handover' is off; give that a duration");
}

/* Returns how many points its ring has. */
static uint64_t complete_previous(const struct config *config, struct config_pool *pool,
                                  const struct node *pools, struct report *report)
{
    const struct node *node = &pools->children[pool->position];
    const struct node *block = node_find(node, "previous");
    if (!block)
        return 0;
    const struct node *list = node_find(block, "servers");
    const struct node *placement = node_find(block, "placement");
    pool->previous.is_set = true;
    pool->previous.has_placement = placement != NULL;
    pool->previous.has_tls = node_find(block, "tls") != NULL;
    if (pool->previous.has_tls && !list)
        report_error(
            report, node_position_of(block, "tls"),
            "this 'tls' has no servers to apply to; list them under 'previous', or remove it");
    struct config_pool earlier = config_pool_previous(pool);
    if (list)
        check_previous_servers(config, &earlier, list, report);
    else if (!report->failed)
        rules_check_distinct(&earlier, rules_servers_node(pools, pool), report);
    if (report->failed)
        return 0;
    warn_of_idle_previous(pool, block, report);
    return check_points(&earlier, list ? list : rules_servers_node(pools, pool),
                        placement ? placement : node_find(node, "placement"), report);
}

static void complete_previous_blocks(struct config *config, const struct node *pools,
                                     struct report *report)
{
    uint64_t points = 0;
    for (size_t i = 0; i < config->pool_count; i++) {
        uint64_t more = complete_previous(config, &config->pools[i], pools, report);
        points += more;
        if (more > 0 && points > PLACEMENT_POINTS_MAX)
            report_error(
                report,
                node_find(&pools->children[config->pools[i].position], "previous")->key_position,
                "this brings the previous rings to %" PRIu64
                " points, and the limit is %d; check 'points' and the weights",
                points, PLACEMENT_POINTS_MAX);
    }
}

void rules_complete_pools(struct config *config, const struct node *pools, struct report *report)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct node *handover =
            node_find(&pools->children[config->pools[i].position], "handover");
        config->pools[i].sets_handover = handover && handover->kind != NODE_EMPTY;
    }
    check_pools(config, pools, report);
    complete_previous_blocks(config, pools, report);
}
