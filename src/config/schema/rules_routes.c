/* Which pool gets which keys: spares, routes and the default pool. */
#include "config/name_index.h"
#include "config/schema/rules.h"
#include "config/schema/schema.h"

static void find_spares(struct config *config, const struct node *pools, struct report *report)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        struct config_failover *failover = &config->pools[i].failover;
        /* A pool with zones has been told that it can have none. */
        if (!failover->spare || config->pools[i].zone)
            continue;
        struct position position = node_position_of(
            node_find(&pools->children[config->pools[i].position], "failover"), "pool");
        failover->spare_pool = schema_find_pool(config, failover->spare, position, report);
        if (failover->spare_pool == (int)i)
            report_error(report, position,
                         "a pool cannot be its own spare; write failover: next to use its other "
                         "servers");
        else if (failover->spare_pool != CONFIG_NO_POOL && config->pools[failover->spare_pool].zone)
            report_error(report, position,
                         "a pool with zones cannot be a spare; name one without, or write "
                         "failover: next");
    }
}

static void check_routes(const struct config *config, const struct node *list,
                         struct report *report)
{
    struct name_index prefixes = {0};
    for (size_t i = 0; i < config->route_count; i++) {
        const char *prefix = config->routes[i].prefix;
        if (!prefix)
            continue;
        struct position position = node_position_of(&list->children[i], "prefix");
        size_t first = name_index_add(&prefixes, prefix, i);
        if (first != i)
            report_error(report, position,
                         "the prefix " QUOTED " already has a route, on line %u; keep one of them",
                         prefix, list->children[first].position.line);
        else if (prefix[strlen(prefix) - 1] == '*')
            report_warning(report, position,
                           "the '*' in " QUOTED " is not a wildcard; remove it unless keys have it",
                           prefix);
    }
    name_index_fini(&prefixes);
}

static bool has_route(const struct config *config, int pool)
{
    for (size_t i = 0; i < config->route_count; i++) {
        if (config->routes[i].pool == pool)
            return true;
    }
    return false;
}

static bool is_named(const struct config *config, int pool)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (config->pools[i].failover.spare && config->pools[i].failover.spare_pool == pool)
            return true;
    }
    return has_route(config, pool) || config_has_listener(config, pool);
}

static bool follows_routes(const struct config *config)
{
    return config_has_listener(config, CONFIG_NO_POOL);
}

/* The only pool, or the only one that no route, listener or failover names. */
static int infer_default_pool(const struct config *config)
{
    int found = config->listed_pool_count == 1 ? 0 : CONFIG_NO_POOL;
    size_t unnamed = 0;
    for (int pool = 0; pool < (int)config->pool_count; pool++) {
        if (config->pools[pool].zone_index == 0 && !is_named(config, pool) && unnamed++ == 0)
            found = pool;
    }
    return unnamed > 1 ? CONFIG_NO_POOL : found;
}

/* False if a mistake elsewhere may hide which pools were meant. */
static bool knows_named_pools(const struct config *config, const struct node *root)
{
    const struct node *listen = node_find(root, "listen");
    for (size_t i = 0; i < config->listener_count; i++) {
        if (config->listeners[i].pool == CONFIG_NO_POOL && node_find(&listen->children[i], "pool"))
            return false;
    }
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_failover *failover = &config->pools[i].failover;
        if (failover->kind == FAILOVER_SPARE && failover->spare_pool == CONFIG_NO_POOL)
            return false;
    }
    return !has_route(config, CONFIG_NO_POOL);
}

static void complete_default_pool(struct config *config, const struct node *root,
                                  struct report *report)
{
    if (node_find(root, "default_pool") || config->pool_count == 0)
        return;
    config->default_pool = infer_default_pool(config);
    if (config->default_pool == CONFIG_NO_POOL && follows_routes(config) &&
        knows_named_pools(config, root))
        report_error(report, node_find(root, "pools")->key_position,
                     "it is ambiguous which pool gets the keys that match no route; add "
                     "default_pool: NAME");
}

/* A server's keys are known only as it stores them, so the stored key alone has to give the pool.
 */
static void complete_strips(struct config *config, const struct node *list, struct report *report)
{
    for (size_t i = 0; i < config->route_count; i++) {
        const struct config_route *route = &config->routes[i];
        config->has_strip |= route->strip;
        if (route->strip && route->pool != config->default_pool && route->pool != CONFIG_NO_POOL &&
            config->default_pool != CONFIG_NO_POOL)
            report_error(report, node_position_of(&list->children[i], "pool"),
                         "a route with 'strip' must name the default pool, " QUOTED
                         ", since a key is one item with its prefix or without; name that pool, "
                         "and give the stripped keys a route of their own to send them elsewhere",
                         config->pools[config->default_pool].name);
    }
}

static void warn_of_unused(const struct config *config, const struct node *root,
                           struct report *report)
{
    bool routed = follows_routes(config);
    if (!routed && config->route_count > 0)
        report_warning(report, node_find(root, "routes")->key_position,
                       "the routes are unused, since every listener has its own pool; remove them, "
                       "or add a listener with no pool");
    for (int pool = 0; pool < (int)config->pool_count; pool++) {
        if (config->pools[pool].zone_index == 0 && !is_named(config, pool) &&
            !(routed && pool == config->default_pool))
            report_warning(
                report,
                node_find(root, "pools")->children[config->pools[pool].position].key_position,
                "no key can reach pool " QUOTED "; name it in a route or a listener, or remove it",
                config->pools[pool].name);
    }
}

void rules_complete_routes(struct config *config, const struct node *root, struct report *report)
{
    find_spares(config, node_find(root, "pools"), report);
    check_routes(config, node_find(root, "routes"), report);
    complete_default_pool(config, root, report);
    complete_strips(config, node_find(root, "routes"), report);
    if (!report->failed)
        warn_of_unused(config, root, report);
}
