/* What must hold between the settings of a configuration. Any thread. */
#pragma once

#include "config/config.h"
#include "config/yaml/node.h"

/* Checks `config`, just read from `root`, and infers its default pool. Values that failed to read
 * are passed over, so that one mistake gives one error. */
void rules_apply(struct config *config, const struct node *root, struct report *report);

/* Its parts, from the rules_*.c files. Those that complete also fill in fields. */
void rules_check_listeners(const struct config *config, const struct node *root,
                           struct report *report);
void rules_complete_users(struct config *config, const struct node *root, struct report *report);
void rules_complete_pools(struct config *config, const struct node *pools, struct report *report);
void rules_check_tls(const struct config *config, const struct node *pools, struct report *report);
void rules_complete_zones(struct config *config, const struct node *root, struct report *report);
void rules_complete_cluster(struct config *config, const struct node *root, struct report *report);
void rules_complete_routes(struct config *config, const struct node *root, struct report *report);

/* The list that the servers of a pool or a zone were read from. `pools` is that setting's node. */
const struct node *rules_servers_node(const struct node *pools, const struct config_pool *pool);
/* For a pool whose servers were read from `list`. The first includes the second. */
void rules_check_servers(const struct config *config, const struct config_pool *pool,
                         const struct node *list, struct report *report);
void rules_check_distinct(const struct config_pool *pool, const struct node *list,
                          struct report *report);
