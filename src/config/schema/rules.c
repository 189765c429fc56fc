#include "config/schema/rules.h"

/* A default above a small `memory` draws no warning: nobody asked for it. */
static void warn_above_memory(const struct config *config, const struct node *root, const char *key,
                              size_t limit, struct report *report)
{
    const struct node *node = node_find(node_find(root, "limits"), key);
    if (node && config->limits.memory > 0 && limit > config->limits.memory)
        report_warning(report, node->position,
                       "a %s this large does not fit in limits.memory; raise that, or lower this",
                       key);
}

const struct node *rules_servers_node(const struct node *pools, const struct config_pool *pool)
{
    const struct node *node = &pools->children[pool->position];
    return node_find(pool->zone ? &node_find(node, "zones")->children[pool->zone_index] : node,
                     "servers");
}

void rules_apply(struct config *config, const struct node *root, struct report *report)
{
    rules_check_listeners(config, root, report);
    rules_complete_users(config, root, report);
    rules_complete_pools(config, node_find(root, "pools"), report);
    rules_complete_zones(config, root, report);
    rules_check_tls(config, node_find(root, "pools"), report);
    rules_complete_routes(config, root, report);
    rules_complete_cluster(config, root, report);
    warn_above_memory(config, root, "value", config->limits.value, report);
    warn_above_memory(config, root, "line", config->limits.line, report);
}
