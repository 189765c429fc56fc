/* What a pool with zones may not have, and what a zone or a pool needs left after `drain`. */
#include <strings.h>

#include "config/name_index.h"
#include "config/schema/addresses.h"
#include "config/schema/rules.h"

static void check_settings(const struct config_pool *pool, const struct node *node,
                           struct report *report)
{
    const struct node *zones = node_find(node, "zones");
    if (node_find(node, "servers"))
        report_error(report, zones->key_position,
                     "pool " QUOTED " has both 'servers' and 'zones'; move the servers into a "
                     "zone, which moves no key",
                     node->key);
    else if (zones->kind == NODE_EMPTY || (zones->kind == NODE_MAPPING && zones->count == 0))
        report_error(report, zones->key_position,
                     "there are no zones; add one, as in zones: {a: {servers: [127.0.0.1:11301]}}");
    if (node_find(node, "failover") && pool->failover.kind != FAILOVER_NONE)
        report_error(report, node_position_of(node, "failover"),
                     "a pool with zones has no stand-ins, as its other zones serve a lost server's "
                     "keys; remove 'failover'");
    const struct node *earlier = node_find(node_find(node, "previous"), "servers");
    if (earlier && pool->zone_count > 1)
        report_error(report, earlier->key_position,
                     "it is ambiguous which zone had these servers; start with one zone, and add "
                     "the others once 'previous' is gone");
    if (pool->zone_count == 1 && !report->failed)
        report_warning(report, zones->key_position,
                       "pool " QUOTED " has one zone, so a lost server's keys miss; add another",
                       node->key);
}

/* `first` is the first zone of its pool. */
static void check_zones_apart(const struct config_pool *first, const struct node *pools,
                              struct report *report)
{
    struct name_index addresses = {0};
    for (size_t zone = 0; zone < first->zone_count; zone++) {
        for (size_t i = 0; i < first[zone].server_count; i++) {
            const struct address *address = &first[zone].servers[i].address;
            size_t other =
                address->text ? name_index_take(&addresses, address_identify(address), zone) : zone;
            if (other != zone)
                report_error(report, rules_servers_node(pools, &first[zone])->children[i].position,
                             QUOTED " is also in zone " QUOTED
                                    ", so one failure would lose both copies; list it in one zone",
                             address->text, first[other].zone);
        }
    }
    name_index_fini(&addresses);
}

static void check_drained(const struct config_pool *pool, const struct node *pools,
                          struct report *report)
{
    size_t drained = 0;
    for (size_t i = 0; i < pool->server_count; i++)
        drained += pool->servers[i].drain;
    if (drained == 0)
        return;
    const struct node *list = rules_servers_node(pools, pool);
    if (drained == pool->server_count)
        report_error(report, node_position_of(&list->children[drained - 1], "drain"),
                     "every server is drained, so the keys have nowhere to go; remove one 'drain'");
    else if (pool->handover == CONFIG_OFF)
        report_warning(
            report, node_position_of(&pools->children[pool->position], "handover"),
            "a drained server's keys miss while 'handover' is off; give that a duration");
}

static void find_own_zone(struct config *config, const struct node *root, struct report *report)
{
    bool is_known = false;
    for (size_t i = 0; config->zone && i < config->pool_count; i++) {
        struct config_pool *pool = &config->pools[i];
        is_known |= pool->is_own_zone = pool->zone && strcasecmp(pool->zone, config->zone) == 0;
    }
    if (config->zone && !is_known && !report->failed)
        report_warning(report, node_position_of(root, "zone"),
                       "no pool has the zone " QUOTED ", so reads go to each key's leader; name "
                       "the zone that this proxy runs in",
                       config->zone);
}

void rules_complete_zones(struct config *config, const struct node *root, struct report *report)
{
    const struct node *pools = node_find(root, "pools");
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];
        const struct node *node = &pools->children[pool->position];
        check_drained(pool, pools, report);
        if (pool->zone_index == 0 && node_find(node, "zones")) {
            check_settings(pool, node, report);
            check_zones_apart(pool, pools, report);
        }
    }
    find_own_zone(config, root, report);
}
