#include "config/rules.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "config/addresses.h"
#include "config/failover_setting.h"
#include "config/names.h"
#include "config/tls_setting.h"

/* Listeners */

static void check_listener(const struct config *config, size_t index, const struct node *node,
                           struct report *report)
{
    const struct config_listener *listener = &config->listeners[index];
    if (!listener->address.text)
        return;
    if (listener->mode >= 0 && listener->address.kind != ADDRESS_UNIX)
        report_error(report, node_position_of(node, "mode"),
                     "only a unix socket has a mode; remove it, or listen on a path");
    for (const struct config_listener *other = config->listeners; other < listener; other++) {
        if (socket_address_overlaps(&listener->address.socket, &other->address.socket)) {
            report_error(report, node_position_of(node, "address"),
                         "the listener " QUOTED " repeats or overlaps " QUOTED
                         "; remove one, or change its address",
                         listener->address.text, other->address.text);
            return;
        }
    }
}

/* `key` is the setting that gives `address`. */
static void check_no_listener(const struct config *config, const char *key,
                              const struct socket_address *address, const struct node *root,
                              struct report *report)
{
    bool is_path = address->any.sa_family == AF_UNIX;
    for (size_t i = 0; address->size > 0 && i < config->listener_count; i++) {
        const struct address *listener = &config->listeners[i].address;
        if (socket_address_overlaps(address, &listener->socket))
            report_error(report, node_position_of(root, key),
                         "the %s %s the listener " QUOTED "; give it a %s of its own", key,
                         is_path ? "socket is also" : "address overlaps", listener->text,
                         is_path ? "path" : "port");
    }
}

/* Servers */

static bool reaches(const struct address *server, const struct socket_address *listener)
{
    if (!address_is_localhost(server))
        return socket_address_reaches(&server->socket, listener);
    struct socket_address ipv4 = {
        .ipv4 = {AF_INET, htons(server->port), .sin_addr = {htonl(INADDR_LOOPBACK)}},
        .size = sizeof ipv4.ipv4};
    struct socket_address ipv6 = {
        .ipv6 = {AF_INET6, htons(server->port), .sin6_addr = IN6ADDR_LOOPBACK_INIT},
        .size = sizeof ipv6.ipv6};
    return socket_address_reaches(&ipv4, listener) || socket_address_reaches(&ipv6, listener);
}

static void check_not_ourselves(const struct config *config, const struct address *server,
                                const struct node *node, struct report *report)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct address *listener = &config->listeners[i].address;
        if (server->port == listener->port && reaches(server, &listener->socket)) {
            report_error(report, node_position_of(node, "address"),
                         "the server " QUOTED " is mcring's own listener " QUOTED
                         ", so requests would loop; correct the server, or listen elsewhere "
                         "('listen' in a file, -l with -s)",
                         server->text, listener->text);
            return;
        }
    }
}

/* Takes `name`. */
static size_t find_first(struct names *names, char *name, size_t index)
{
    size_t first = names_add(names, name, index);
    free(name);
    return first;
}

static struct placement_server to_place(const struct config_server *server)
{
    return (struct placement_server){&server->address, server->name, server->weight};
}

static void check_distinct(const struct config_pool *pool, const struct node *list,
                           struct report *report)
{
    struct names addresses = {0};
    struct names labels = {0};
    for (size_t i = 0; i < pool->server_count; i++) {
        struct placement_server server = to_place(&pool->servers[i]);
        if (!server.address->text || pool->servers[i].discovery != DISCOVERY_NONE)
            continue;
        size_t first = find_first(&addresses, address_identify(server.address), i);
        /* Names let one server hold several shards, to be parted later. */
        if (first != i && !(server.name && pool->servers[first].name)) {
            report_error(report, node_position_of(&list->children[i], "address"),
                         "the server " QUOTED " repeats " QUOTED
                         " in this pool; list it once, with a weight if it should hold more",
                         server.address->text, pool->servers[first].address.text);
        } else if (pool->placement.scheme) {
            char *label = placement_label(&pool->placement, &server);
            first = names_add(&labels, label, i);
            if (first != i)
                report_error(report, node_position_of(&list->children[i], "name"),
                             "the servers " QUOTED " and " QUOTED " are both placed as " QUOTED
                             "; give each its own name",
                             pool->servers[first].address.text, server.address->text, label);
            free(label);
        }
    }
    names_fini(&addresses);
    names_fini(&labels);
}

static void warn_of_ignored_weight(const struct placement_options *options, const struct node *node,
                                   struct report *report)
{
    struct position position = node_position_of(node, "weight");
    const char *scheme = placement_scheme_name(options->scheme);
    if (placement_option_find(options->scheme, "weighted"))
        report_warning(report, position,
                       "the scheme %s ignores weights unless 'weighted' is true; set that if the "
                       "clients have weights, or remove the weight",
                       scheme);
    else if (options->values[PLACEMENT_IGNORE_WEIGHTS].number)
        report_warning(report, position,
                       "the scheme %s ignores weights with 'ignore_weights'; remove the weight",
                       scheme);
    else
        report_warning(report, position,
                       "the scheme %s ignores weights; remove the weight, or use the scheme %s",
                       scheme, placement_scheme_name(placement_scheme_at(0)));
}

static void check_servers(const struct config *config, const struct config_pool *pool,
                          const struct node *list, struct report *report)
{
    check_distinct(pool, list, report);
    for (size_t i = 0; i < pool->server_count; i++) {
        struct placement_server server = to_place(&pool->servers[i]);
        const struct node *node = &list->children[i];
        bool is_listed = pool->servers[i].discovery == DISCOVERY_NONE;
        if (is_listed)
            check_not_ourselves(config, server.address, node, report);
        else if (server.name)
            report_error(report, node_position_of(node, "name"),
                         "discovered servers cannot share a name; remove it, and use "
                         "'discover_srv' to place them by their own");
        if (!pool->placement.scheme || !server.address->text)
            continue;
        if (server.weight > 1 && !placement_uses_weights(&pool->placement))
            warn_of_ignored_weight(&pool->placement, node, report);
        const char *doubt = placement_label_doubt(&pool->placement, &server);
        if (doubt && pool->servers[i].discovery != DISCOVERY_ADDRESSES)
            report_warning(report, node_position_of(node, "address"),
                           "the scheme %s may not place " QUOTED " as its original does, since %s",
                           placement_scheme_name(pool->placement.scheme), server.address->text,
                           doubt);
    }
}

/* Pools */

/* Returns how many points the pool's ring has. After a mistake, which may hide a weight, it reports
 * nothing more. */
static uint64_t check_points(const struct config_pool *pool, const struct node *list,
                             const struct node *placement, struct report *report)
{
    if (!pool->placement.scheme || !placement_has_ring(&pool->placement))
        return 0;
    uint64_t total_weight = 0;
    for (size_t i = 0; i < pool->server_count; i++)
        total_weight += pool->servers[i].weight;
    uint64_t total = 0;
    for (size_t i = 0; i < pool->server_count && total_weight > 0; i++) {
        const struct config_server *server = &pool->servers[i];
        uint64_t points = placement_server_points(&pool->placement, server->weight,
                                                  pool->server_count, total_weight);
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

static void warn_of_idle_rollout(const struct config_pool *pool, const struct node *node,
                                 struct report *report)
{
    if (pool->rollout > 0 && pool->handover == CONFIG_OFF)
        report_warning(report, node_position_of(node, "rollout"),
                       "'rollout' does nothing while 'handover' is off; give that a duration");
}

static void check_pools(const struct config *config, const struct node *pools,
                        struct report *report)
{
    uint64_t points = 0;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct node *node = &pools->children[i];
        check_servers(config, &config->pools[i], node_find(node, "servers"), report);
        warn_of_idle_rollout(&config->pools[i], node, report);
        if (points > PLACEMENT_POINTS_MAX)
            continue;
        points += check_points(&config->pools[i], node_find(node, "servers"),
                               node_find(node, "placement"), report);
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
        if (earlier->servers[i].discovery != DISCOVERY_NONE)
            report_error(report, list->children[i].position,
                         "previous servers cannot be discovered, as DNS has only today's; list "
                         "them, or leave 'servers' out if they are the pool's own");
    }
    check_servers(config, earlier, list, report);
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
static uint64_t settle_previous(const struct config *config, struct config_pool *pool,
                                const struct node *node, struct report *report)
{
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
        check_distinct(&earlier, node_find(node, "servers"), report);
    if (report->failed)
        return 0;
    warn_of_idle_previous(pool, block, report);
    return check_points(&earlier, list ? list : node_find(node, "servers"),
                        placement ? placement : node_find(node, "placement"), report);
}

static void settle_previous_blocks(struct config *config, const struct node *pools,
                                   struct report *report)
{
    uint64_t points = 0;
    for (size_t i = 0; i < config->pool_count; i++) {
        uint64_t more = settle_previous(config, &config->pools[i], &pools->children[i], report);
        points += more;
        if (more > 0 && points > PLACEMENT_POINTS_MAX)
            report_error(report, node_find(&pools->children[i], "previous")->key_position,
                         "this brings the previous rings to %" PRIu64
                         " points, and the limit is %d; check 'points' and the weights",
                         points, PLACEMENT_POINTS_MAX);
    }
}

/* Routing */

static void check_routes(const struct config *config, const struct node *list,
                         struct report *report)
{
    struct names prefixes = {0};
    for (size_t i = 0; i < config->route_count; i++) {
        const char *prefix = config->routes[i].prefix;
        if (!prefix)
            continue;
        struct position position = node_position_of(&list->children[i], "prefix");
        size_t first = names_add(&prefixes, prefix, i);
        if (first != i)
            report_error(report, position,
                         "the prefix " QUOTED " already has a route, on line %u; keep one of them",
                         prefix, list->children[first].position.line);
        else if (prefix[strlen(prefix) - 1] == '*')
            report_warning(report, position,
                           "the '*' in " QUOTED " is not a wildcard; remove it unless keys have it",
                           prefix);
    }
    names_fini(&prefixes);
}

static bool has_route(const struct config *config, int pool)
{
    for (size_t i = 0; i < config->route_count; i++) {
        if (config->routes[i].pool == pool)
            return true;
    }
    return false;
}

static bool has_listener(const struct config *config, int pool)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        if (config->listeners[i].pool == pool)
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
    return has_route(config, pool) || has_listener(config, pool);
}

static bool follows_routes(const struct config *config)
{
    return has_listener(config, CONFIG_NO_POOL);
}

/* The only pool, or the only one that no route, listener or failover names. */
static int infer_default_pool(const struct config *config)
{
    int found = config->pool_count == 1 ? 0 : CONFIG_NO_POOL;
    size_t unnamed = 0;
    for (int pool = 0; pool < (int)config->pool_count; pool++) {
        if (!is_named(config, pool) && unnamed++ == 0)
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

static void settle_default_pool(struct config *config, const struct node *root,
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

static void warn_of_unused(const struct config *config, const struct node *root,
                           struct report *report)
{
    bool routed = follows_routes(config);
    if (!routed && config->route_count > 0)
        report_warning(report, node_find(root, "routes")->key_position,
                       "the routes are unused, since every listener has its own pool; remove them, "
                       "or add a listener with no pool");
    for (int pool = 0; pool < (int)config->pool_count; pool++) {
        if (!is_named(config, pool) && !(routed && pool == config->default_pool))
            report_warning(report, node_find(root, "pools")->children[pool].key_position,
                           "no key can reach pool " QUOTED
                           "; name it in a route or a listener, or remove it",
                           config->pools[pool].name);
    }
}

/* Limits */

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

void rules_apply(struct config *config, const struct node *root, struct report *report)
{
    for (size_t i = 0; i < config->listener_count; i++)
        check_listener(config, i, &node_find(root, "listen")->children[i], report);
    check_no_listener(config, "admin", &config->admin, root, report);
    check_no_listener(config, "control", &config->control, root, report);
    check_pools(config, node_find(root, "pools"), report);
    settle_previous_blocks(config, node_find(root, "pools"), report);
    tls_check_servers(config, node_find(root, "pools"), report);
    failover_find_spares(config, node_find(root, "pools"), report);
    check_routes(config, node_find(root, "routes"), report);
    settle_default_pool(config, root, report);
    warn_above_memory(config, root, "value", config->limits.value, report);
    warn_above_memory(config, root, "line", config->limits.line, report);
    if (!report->failed)
        warn_of_unused(config, root, report);
}
