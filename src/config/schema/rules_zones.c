/* What a pool with zones may not have, and what needs zones to mean anything. */
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "config/name_index.h"
#include "config/schema/addresses.h"
#include "config/schema/rules.h"
#include "config/yaml/hint.h"

static void check_form(const struct node *node, struct report *report)
{
    const struct node *zones = node_find(node, "zones");
    if (node_find(node, "servers"))
        report_error(report, zones->key_position,
                     "pool " QUOTED " has both 'servers' and 'zones'; keep one of them: moving the "
                     "servers into a zone moves no key",
                     node->key);
    else if (zones->kind != NODE_TEXT && zones->kind != NODE_INVALID && zones->count == 0)
        report_error(report, zones->key_position,
                     "there are no zones; add one, as in zones: {a: {servers: [127.0.0.1:11301]}}");
}

static void check_settings(const struct config_pool *pool, const struct node *node,
                           struct report *report)
{
    /* A value that cannot be read has had its error. */
    const struct node *failover = node_find(node, "failover");
    if (failover && (pool->failover.spare ||
                     (failover->kind == NODE_TEXT && pool->failover.kind == FAILOVER_NEXT)))
        report_error(report, failover->position,
                     "a pool with zones has no stand-ins, as its other zones serve a lost server's "
                     "keys; remove 'failover'");
    const struct node *earlier = node_find(node_find(node, "previous"), "servers");
    if (earlier && pool->zone_count > 1)
        report_error(report, earlier->key_position,
                     "it is ambiguous which zone had these servers; start with one zone, and add "
                     "the others once 'previous' is gone");
}

/* The functions that take `first` take the first zone of a pool. */

/* YAML tells "a" from "a ", but a name loses the spaces at its ends. */
static void check_names_apart(const struct config_pool *first, const struct node *zones,
                              struct report *report)
{
    struct name_index names = {.ignores_case = true};
    for (size_t i = 0; i < first->zone_count; i++) {
        size_t other = *first[i].zone ? name_index_add(&names, first[i].zone, i) : i;
        if (other != i)
            report_error(report, zones->children[i].key_position,
                         "the zone " QUOTED " is also on line %u; give each its own name",
                         first[i].zone, zones->children[other].key_position.line);
    }
    name_index_fini(&names);
}

/* `addresses` has those of the earlier zones, each with its zone's index. */
static void check_servers_apart(const struct config_pool *zone, struct name_index *addresses,
                                const struct node *pools, struct report *report)
{
    const struct config_pool *first = zone - zone->zone_index;
    size_t *homes = must_calloc(zone->server_count, sizeof *homes);
    bool is_copy = zone->server_count > 1;
    for (size_t i = 0; i < zone->server_count; i++) {
        const struct address *address = &zone->servers[i].address;
        homes[i] = address->text
                       ? name_index_take(addresses, address_identify(address), zone->zone_index)
                       : zone->zone_index;
        is_copy &= homes[i] != zone->zone_index && homes[i] == homes[0];
    }
    if (is_copy)
        report_error(report,
                     node_find(&pools->children[zone->position], "zones")
                         ->children[zone->zone_index]
                         .key_position,
                     "the servers of zone " QUOTED " are also in zone " QUOTED
                     ", so one failure would lose both copies; give each zone its own servers",
                     zone->zone, first[homes[0]].zone);
    for (size_t i = 0; !is_copy && i < zone->server_count; i++) {
        if (homes[i] != zone->zone_index)
            report_error(report,
                         node_position_of(&rules_servers_node(pools, zone)->children[i], "address"),
                         "the server " QUOTED " is also in zone " QUOTED
                         ", so one failure would lose both copies; list it in one zone",
                         zone->servers[i].address.text, first[homes[i]].zone);
    }
    free(homes);
}

static void check_zones(const struct config_pool *first, const struct node *pools,
                        struct report *report)
{
    const struct node *node = &pools->children[first->position];
    check_form(node, report);
    check_settings(first, node, report);
    check_names_apart(first, node_find(node, "zones"), report);
    struct name_index addresses = {0};
    for (size_t i = 0; i < first->zone_count; i++)
        check_servers_apart(&first[i], &addresses, pools, report);
    name_index_fini(&addresses);
}

static void warn_of_needing_zones(const struct node *node, const char *key, struct report *report)
{
    const struct node *value = node_find(node, key);
    if (value)
        report_warning(report, value->key_position,
                       "'%s' does nothing in a pool without zones; remove it, or give the pool "
                       "'zones'",
                       key);
}

static void warn_of_idle_settings(const struct config_pool *first, const struct node *node,
                                  struct report *report)
{
    if (first->zone_count == 0) {
        warn_of_needing_zones(node, "hedge", report);
        warn_of_needing_zones(node, "ask_other_zones", report);
    } else if (first->zone_count == 1) {
        report_warning(report, node_find(node, "zones")->key_position,
                       "pool " QUOTED " has one zone, so a lost server's keys miss; add another",
                       node->key);
    } else if (first->hedge != CONFIG_OFF && first->hedge >= first->timeout) {
        report_warning(report,
                       node_position_of(node, node_find(node, "hedge") ? "hedge" : "timeout"),
                       "'hedge' does nothing, as it is not below 'timeout'; set a shorter 'hedge', "
                       "or hedge: off");
    }
}

static void find_own_zone(struct config *config, const struct node *root, struct report *report)
{
    bool is_known = false;
    struct hint hint = {.word = config->zone};
    struct name_index offered = {.ignores_case = true};
    for (size_t i = 0; i < config->pool_count; i++) {
        struct config_pool *pool = &config->pools[i];
        pool->is_own_zone = pool->zone && strcasecmp(pool->zone, config->zone) == 0;
        is_known |= pool->is_own_zone;
        if (pool->is_own_zone)
            config->pools[i - pool->zone_index].own_zone = pool->zone_index;
        if (pool->zone && name_index_add(&offered, pool->zone, i) == i)
            hint_offer(&hint, pool->zone);
    }
    char *remedy = hint_finish(&hint);
    if (!config->has_zones)
        report_warning(report, node_position_of(root, "zone"),
                       "the zone " QUOTED " means nothing, as no pool has zones; remove it, or "
                       "give a pool 'zones'",
                       config->zone);
    else if (!is_known)
        report_warning(report, node_position_of(root, "zone"),
                       "no pool has the zone " QUOTED ", so reads go to each key's leader; %s",
                       config->zone, remedy);
    free(remedy);
    name_index_fini(&offered);
}

void rules_complete_zones(struct config *config, const struct node *root, struct report *report)
{
    const struct node *pools = node_find(root, "pools");
    for (size_t i = 0; i < config->pool_count; i += config_zone_span(&config->pools[i])) {
        if (node_find(&pools->children[config->pools[i].position], "zones"))
            check_zones(&config->pools[i], pools, report);
    }
    /* A mistake may hide a zone or a duration. */
    if (report->failed)
        return;
    for (size_t i = 0; i < config->pool_count; i += config_zone_span(&config->pools[i]))
        warn_of_idle_settings(&config->pools[i], &pools->children[config->pools[i].position],
                              report);
    if (config->zone)
        find_own_zone(config, root, report);
}
