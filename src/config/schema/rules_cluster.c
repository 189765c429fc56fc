/* A cluster's `tls` must suit its URLs, and its `lease` the pools. */

#include "config/schema/rules.h"
#include "config/schema/schema.h"

#define TIMEOUTS_IN_A_LEASE 3

static void use_default_tls(struct config *config, struct position position, struct report *report)
{
    const struct setting *members = setting_find(schema, "cluster")->type->members;
    struct node on = {.position = position, .key_position = position};
    node_set_text(&on, SLICE("true"));
    setting_read(&(struct reader){report, NULL, schema, config}, setting_find(members, "tls"), &on,
                 &config->cluster);
    node_fini(&on);
}

static void complete_tls(struct config *config, const struct node *node, struct report *report)
{
    const struct config_cluster *cluster = &config->cluster;
    const struct node *tls = node_find(node, "tls");
    bool is_off = tls && tls->kind == NODE_TEXT && !cluster->tls.profile;
    for (size_t i = 0; i < cluster->etcd_count; i++) {
        const struct config_etcd *etcd = &cluster->etcd[i];
        struct position position = node_find(node, "etcd")->children[i].position;
        if (etcd->url && !etcd->is_https && tls && cluster->tls.profile)
            report_error(report, position,
                         QUOTED " is plain text, but 'tls' is set; write https://, or remove 'tls'",
                         etcd->url);
        else if (etcd->is_https && is_off)
            report_error(report, position,
                         QUOTED " needs TLS, but 'tls' is off; write http://, or remove 'tls'",
                         etcd->url);
        else if (etcd->is_https && !tls && !cluster->tls.profile)
            use_default_tls(config, position, report);
    }
}

static void check_pool(const struct config_cluster *cluster, const struct config_pool *pool,
                       const struct node *node, struct report *report)
{
    if (pool->rollout > 0)
        report_warning(report, node_position_of(node, "rollout"),
                       "a cluster ignores 'rollout', as its members agree on each change; "
                       "remove it");
    if (pool->name && cluster->lease > 0 && cluster->lease < TIMEOUTS_IN_A_LEASE * pool->timeout)
        report_warning(report, node_position_of(node, "timeout"),
                       "the cluster's 'lease' is under three times the 'timeout' of pool " QUOTED
                       ", so a member that waits for a frozen server may be expelled; raise "
                       "'lease', or lower 'timeout'",
                       pool->name);
}

void rules_complete_cluster(struct config *config, const struct node *root, struct report *report)
{
    complete_tls(config, node_find(root, "cluster"), report);
    for (size_t i = 0; config->cluster.name && i < config->listed_pool_count; i++)
        check_pool(&config->cluster, &config->listed_pools[i],
                   &node_find(root, "pools")->children[i], report);
}
