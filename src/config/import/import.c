#include "config/import/import.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/import/twemproxy.h"
#include "config/import/writer.h"

#define TIMEOUT_MAX_MS 3600000U

/* The directives that have no equivalent, and what mcring does in their place. */
static const struct {
    const char *key;
    const char *instead;
} left_out[] = {
    {"backlog", "mcring sets its own"},
    {"client_connections", "limits.clients counts the clients of all pools together"},
    {"preconnect", "mcring probes each server from the start, and a thread connects at need"},
    {"redis_db", "it means nothing to memcached"},
    {"reuseport", "one mcring uses several cores through 'threads'"},
    {"server_connections", "each thread has its own connection to a server"},
    {"server_failure_limit", "mcring's probes decide when a server is out"},
    {"server_retry_timeout", "a server returns once it answers mcring's probes"},
    {"tcpkeepalive", "mcring always uses TCP keepalive"},
};

/* `line` holds none of the user's text, which could end the comment. */
static void add_remark(struct node *node, const char *line)
{
    char *remark = must_format("%s%s\n", node->remark ? node->remark : "", line);
    free(node->remark);
    node->remark = remark;
}

__attribute__((format(printf, 4, 5))) static struct node *
add_text(struct node *parent, const char *key, struct position position, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *text = must_vformat(format, values);
    va_end(values);
    struct node *node = node_add(parent, key, position);
    node_set_text(node, slice_of(text));
    free(text);
    return node;
}

/* Says it both on standard error and above `node`. */
static void warn(struct report *report, struct position position, struct node *node,
                 const char *text)
{
    report_warning(report, position, "%s", text);
    add_remark(node, text);
}

static void add_address(struct node *parent, const char *key, struct position position,
                        const struct twemproxy_address *address)
{
    if (address->port == 0)
        add_text(parent, key, position, "%s", address->host);
    else if (strchr(address->host, ':'))
        add_text(parent, key, position, "[%s]:%u", address->host, address->port);
    else
        add_text(parent, key, position, "%s:%u", address->host, address->port);
}

static void add_listener(struct node *list, const struct twemproxy_pool *pool,
                         const struct twemproxy_address *address)
{
    struct position position = node_position_of(pool->node, "listen");
    struct node *item = node_add(list, NULL, position);
    add_address(item, "address", position, address);
    if (pool->listener.mode != 0)
        add_text(item, "mode", position, "%04o", pool->listener.mode);
    add_text(item, "pool", position, "%s", pool->node->key);
}

static void add_listeners(struct node *list, const struct twemproxy_pool *pool)
{
    const struct twemproxy_address *address = &pool->listener.address;
    add_listener(list, pool, address);
    /* twemproxy's IPv6 wildcard takes IPv4 clients too. */
    if (strcmp(address->host, "::") == 0)
        add_listener(list, pool, &(struct twemproxy_address){(char[]){"0.0.0.0"}, address->port});
}

/* A label is written out unless it is plainly the address. */
static bool needs_name(const struct twemproxy_server *server)
{
    const struct twemproxy_address *address = &server->address;
    char *usual = address->port == ADDRESS_DEFAULT_PORT
                      ? must(strdup(address->host))
                      : must_format("%s:%u", address->host, address->port);
    bool differs = strcmp(usual, server->label) != 0;
    free(usual);
    return differs || address->port == 0 || strchr(address->host, ':');
}

static void add_server(struct node *list, const struct twemproxy_server *server)
{
    struct position position = server->position;
    bool is_named = needs_name(server);
    if (!is_named && server->weight == 1) {
        add_address(list, NULL, position, &server->address);
        return;
    }
    struct node *item = node_add(list, NULL, position);
    add_address(item, "address", position, &server->address);
    if (is_named)
        add_text(item, "name", position, "%s", server->label);
    if (server->weight > 1)
        add_text(item, "weight", position, "%u", server->weight);
}

static void add_placement(struct node *to, const struct twemproxy_pool *pool, struct report *report)
{
    struct position position = node_position_of(pool->node, "distribution");
    struct node *placement = node_add(to, "placement", position);
    bool is_random = strcmp(pool->distribution, "random") == 0;
    if (is_random)
        warn(report, position, placement,
             "the distribution 'random' has no equivalent; ketama gives each key one server");
    else
        add_remark(placement, "As twemproxy places keys. Any change here moves most of them.");
    add_text(placement, "scheme", position, "twemproxy-%s",
             is_random ? "ketama" : pool->distribution);
    add_text(placement, "hash", node_position_of(pool->node, "hash"), "%s", pool->hash);
    const struct node *tag = node_find(pool->node, "hash_tag");
    if (tag)
        add_text(placement, "hash_tag", tag->position, "%s", tag->text);
}

static void add_timeout(struct node *to, const struct twemproxy_pool *pool, struct report *report)
{
    const struct node *given = node_find(pool->node, "timeout");
    struct position position = given ? given->position : pool->node->key_position;
    if (pool->timeout == 0)
        warn(report, position, add_text(to, "timeout", position, "1s"),
             "waiting with no timeout has no equivalent; mcring waits 1s for a server");
    else if (pool->timeout > TIMEOUT_MAX_MS)
        warn(report, position, add_text(to, "timeout", position, "1h"),
             "a timeout this long has no equivalent; mcring waits 1h for a server");
    else
        add_text(to, "timeout", position, "%ums", pool->timeout);
}

static void add_failover(struct node *to, const struct twemproxy_pool *pool)
{
    struct node *node = add_text(to, "failover", node_position_of(pool->node, "auto_eject_hosts"),
                                 "%s", pool->ejects_hosts ? "next" : "none");
    add_remark(node,
               pool->ejects_hosts
                   ? "From auto_eject_hosts. Items on a stand-in live for failover_ttl at most."
                   : "As without auto_eject_hosts: a failed server's keys miss.");
}

static void add_pool(struct node *pools, const struct twemproxy_pool *pool, struct report *report)
{
    struct node *to = node_add(pools, pool->node->key, pool->node->key_position);
    add_placement(to, pool, report);
    add_timeout(to, pool, report);
    add_failover(to, pool);
    add_remark(add_text(to, "rollout", pool->node->key_position, "0s"),
               "With several proxies, make this longer than a change takes to reach them all.");
    struct node *list = node_add(to, "servers", node_find(pool->node, "servers")->key_position);
    add_remark(list, "Each is placed by its name, or else by its address as written.");
    for (size_t i = 0; i < pool->servers.count; i++)
        add_server(list, &pool->servers.items[i]);

    for (size_t i = 0; i < COUNT_OF(left_out); i++) {
        const struct node *entry = node_find(pool->node, left_out[i].key);
        if (!entry)
            continue;
        char *text =
            must_format("'%s' has no equivalent; %s", left_out[i].key, left_out[i].instead);
        warn(report, entry->key_position, to, text);
        free(text);
    }
}

/* False if there is nothing to convert. */
static bool build_tree(struct node *root, const struct twemproxy *file, struct report *report)
{
    root->position = root->key_position = file->root.position;
    add_remark(root, "Made by `mcring import` from a twemproxy file.");
    add_remark(node_add(root, "listen", root->position),
               "Each listener serves one pool, as in twemproxy.");
    struct node *pools = node_add(root, "pools", root->position);
    for (const struct twemproxy_pool *pool = file->pools; pool < file->pools + file->pool_count;
         pool++) {
        if (pool->is_redis) {
            report_warning(report, pool->node->key_position,
                           "pool " QUOTED " is skipped, as it is for Redis; keep twemproxy for it",
                           pool->node->key);
        } else {
            add_listeners(node_find(root, "listen"), pool);
            add_pool(pools, pool, report);
        }
    }
    if (pools->count == 0)
        report_error(report, (struct position){.origin = root->position.origin},
                     "there is nothing to convert, as every pool is for Redis; mcring serves only "
                     "memcached");
    return pools->count > 0;
}

/* Holds the result to the rules of any other file. */
static char *format_if_valid(struct node *root, struct report *report)
{
    /* Reading writes out the tree's shorthand, so it comes second. */
    char *text = writer_format(root);
    config_free(config_read(root, NULL, report));
    if (!report->failed)
        return text;
    report_error(report, (struct position){.origin = root->position.origin},
                 "mcring cannot express what follows; change it in this file, but note that "
                 "changing a server moves keys");
    free(text);
    return NULL;
}

char *import_twemproxy(const char *path, struct config_notes *notes)
{
    struct report report = {0};
    struct twemproxy file = {0};
    struct node root = {0};
    char *text = NULL;
    if (twemproxy_load(&file, path, &report) && build_tree(&root, &file, &report))
        text = format_if_valid(&root, &report);
    report_finish(&report, notes);
    node_fini(&root);
    twemproxy_fini(&file);
    return text;
}
