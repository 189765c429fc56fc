/* The servers of one list must be distinct, be others than the proxy, and suit their scheme. */
#include <stdlib.h>

#include "config/name_index.h"
#include "config/schema/addresses.h"
#include "config/schema/rules.h"

static bool reaches(const struct address *server, const struct socket_address *listener)
{
    if (!address_is_localhost(server))
        return socket_address_reaches(&server->socket, listener);
    struct socket_address ipv4 = socket_address_loopback(AF_INET, server->port);
    struct socket_address ipv6 = socket_address_loopback(AF_INET6, server->port);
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

static struct placement_server to_place(const struct config_server *server)
{
    return (struct placement_server){&server->address, server->name, server->weight};
}

void rules_check_distinct(const struct config_pool *pool, const struct node *list,
                          struct report *report)
{
    struct name_index addresses = {0};
    struct name_index labels = {0};
    for (size_t i = 0; i < pool->server_count; i++) {
        struct placement_server server = to_place(&pool->servers[i]);
        if (!server.address->text || pool->servers[i].discovery != DISCOVERY_NONE)
            continue;
        size_t first = name_index_take(&addresses, address_identify(server.address), i);
        /* Names let one server hold several shards, to be parted later. */
        if (first != i && !(server.name && pool->servers[first].name)) {
            report_error(report, node_position_of(&list->children[i], "address"),
                         "the server " QUOTED " repeats " QUOTED
                         " in this pool; list it once, with a weight if it should hold more",
                         server.address->text, pool->servers[first].address.text);
        } else if (pool->placement.scheme) {
            char *label = placement_label(&pool->placement, &server);
            first = name_index_add(&labels, label, i);
            if (first != i)
                report_error(report, node_position_of(&list->children[i], "name"),
                             "the servers " QUOTED " and " QUOTED " are both placed as " QUOTED
                             "; give each its own name",
                             pool->servers[first].address.text, server.address->text, label);
            free(label);
        }
    }
    name_index_fini(&addresses);
    name_index_fini(&labels);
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
    else if (options->numbers[PLACEMENT_IGNORE_WEIGHTS])
        report_warning(report, position,
                       "the scheme %s ignores weights with 'ignore_weights'; remove the weight",
                       scheme);
    else
        report_warning(report, position,
                       "the scheme %s ignores weights; remove the weight, or use the scheme %s",
                       scheme, placement_scheme_name(placement_scheme_at(0)));
}

void rules_check_servers(const struct config *config, const struct config_pool *pool,
                         const struct node *list, struct report *report)
{
    rules_check_distinct(pool, list, report);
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
        if (server.weight > 1 && placement_weight_is_whole(server.weight) &&
            !placement_uses_weights(&pool->placement))
            warn_of_ignored_weight(&pool->placement, node, report);
        const char *doubt = placement_label_doubt(&pool->placement, &server);
        if (doubt && pool->servers[i].discovery != DISCOVERY_ADDRESSES)
            report_warning(report, node_position_of(node, "address"),
                           "the scheme %s may not place " QUOTED " as its original does, since %s",
                           placement_scheme_name(pool->placement.scheme), server.address->text,
                           doubt);
    }
}
