#include "config/config.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/tls_profile.h"
#include "config/import/twemproxy.h"
#include "config/schema/rules.h"
#include "config/schema/schema.h"
#include "config/yaml/document.h"
#include "config/zones.h"

static void add_text(struct node *mapping, const char *key, const char *text, const char *origin)
{
    node_set_text(node_add(mapping, key, (struct position){.origin = origin}), slice_of(text));
}

/* The tree of the file that `-s` and its options stand for. */
static void build_from_options(struct node *root, const struct config_source *source)
{
    root->position = root->key_position = (struct position){.origin = "the server list"};
    struct node *pool = node_add(node_add(root, "pools", root->position), "main", root->position);
    add_text(pool, "servers", source->servers ? source->servers : "", root->position.origin);
    if (source->tls_ca)
        add_text(node_add(pool, "tls", root->position), "ca", source->tls_ca, "--tls-ca");
    else if (source->tls)
        add_text(pool, "tls", "true", "--tls");
    if (source->listen)
        add_text(root, "listen", source->listen, "--listen");
}

/* `fallback` is for where the variable is unset or empty, and may be NULL. */
static void add_default(struct node *root, const char *key, const char *variable,
                        const char *fallback)
{
    if ((root->kind != NODE_MAPPING && root->kind != NODE_EMPTY) || node_find(root, key))
        return;
    const char *text = getenv(variable);
    text = text && *text ? text : fallback;
    if (text)
        add_text(root, key, text, variable);
}

/* `root` may be as little of a file as could be read. */
static enum log_format wanted_log_format(const struct node *root)
{
    enum log_format format = LOG_FORMAT_TEXT;
    const struct node *node = node_find(root, "log_format");
    if (!node || node->kind != NODE_TEXT || !log_format_parse(node->text, &format))
        log_format_parse(getenv("MCRING_LOG_FORMAT"), &format);
    return format;
}

/* NULL for the working directory. The caller frees it. */
static char *directory_of(const char *path)
{
    const char *slash = path ? strrchr(path, '/') : NULL;
    return slash ? must(strndup(path, (size_t)(slash - path))) : NULL;
}

struct config *config_read(struct node *root, const char *path, struct report *report)
{
    struct config *config = must_calloc(1, sizeof *config);
    char *directory = directory_of(path);
    add_default(root, "listen", "MCRING_LISTEN", SCHEMA_DEFAULT_LISTEN);
    add_default(root, "admin", "MCRING_ADMIN", NULL);
    add_default(root, "log_format", "MCRING_LOG_FORMAT", NULL);
    add_default(root, "zone", "MCRING_ZONE", NULL);
    add_default(root, "state_dir", "STATE_DIRECTORY", NULL);
    settings_read(&(struct reader){report, directory, schema, config}, root);
    rules_apply(config, root, report);
    if (!report->failed)
        config_set_drained_apart(config);
    free(directory);
    if (!report->failed)
        return config;
    config_free(config);
    return NULL;
}

static bool load_file(struct node *root, const char *path, struct report *report)
{
    if (!document_load(root, path, SYNTAX_MCRING, report))
        return false;
    if (!twemproxy_resembles(root))
        return true;
    report_error(report, root->position,
                 "this is a twemproxy file; convert it with `mcring import FILE > mcring.yaml`");
    return false;
}

struct config *config_load(const struct config_source *source, struct config_notes *notes)
{
    struct report report = {0};
    struct node root = {0};
    struct config *config = NULL;
    if (!source->path)
        build_from_options(&root, source);
    if (!source->path || load_file(&root, source->path, &report))
        config = config_read(&root, source->path, &report);
    report_finish(&report, notes);
    notes->log_format = wanted_log_format(&root);
    node_fini(&root);
    return config;
}

struct socket_address config_peek_control(const char *path)
{
    struct report report = {0};
    struct node root = {0};
    struct config config = {0};
    char *directory = directory_of(path);
    struct node *node = load_file(&root, path, &report) ? node_find(&root, "control") : NULL;
    if (node)
        setting_read(&(struct reader){&report, directory, schema, &config},
                     setting_find(schema, "control"), node, &config);
    struct config_notes notes = {0};
    report_finish(&report, &notes);
    config_notes_fini(&notes);
    node_fini(&root);
    free(directory);
    return config.control;
}

void config_free(struct config *config)
{
    if (!config)
        return;
    config_free_expanded(config);
    settings_fini(schema, config);
    free(config);
}

struct config_server config_server_copy(const struct config_server *server)
{
    struct config_server copy = *server;
    copy.address.text = must(strdup(server->address.text));
    copy.address.host = must(strdup(server->address.host));
    copy.name = server->name ? must(strdup(server->name)) : NULL;
    return copy;
}

void config_servers_free(struct config_server *servers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        address_fini(&servers[i].address);
        free(servers[i].name);
    }
    free(servers);
}

uint64_t config_servers_points(const struct config_server *servers, size_t count,
                               const struct placement_options *placement)
{
    double total_weight = 0;
    for (size_t i = 0; i < count; i++)
        total_weight += servers[i].weight;
    uint64_t points = 0;
    for (size_t i = 0; i < count; i++)
        points += placement_server_points(placement, servers[i].weight, count, total_weight);
    return points;
}

bool config_pool_discovers(const struct config_pool *pool)
{
    for (size_t i = 0; i < pool->server_count; i++) {
        if (pool->servers[i].discovery != DISCOVERY_NONE)
            return true;
    }
    return false;
}

struct tls_profile *config_server_tls(const struct config_pool *pool,
                                      const struct config_server *server)
{
    const struct config_server *entry = server->found_by;
    const struct address *address =
        entry && entry->discovery == DISCOVERY_ADDRESSES ? &entry->address : &server->address;
    return tls_profile_for(pool->tls.profile, address->kind == ADDRESS_UNIX ? "" : address->host);
}

char *config_pool_login(const struct config_pool *pool)
{
    return login_request_new(pool->login.user, pool->login.password);
}

struct config_pool config_pool_previous(const struct config_pool *pool)
{
    struct config_pool earlier = *pool;
    if (pool->previous.has_placement)
        earlier.placement = pool->previous.placement;
    if (pool->previous.has_tls)
        earlier.tls = pool->previous.tls;
    if (pool->previous.server_count > 0) {
        earlier.servers = pool->previous.servers;
        earlier.server_count = pool->previous.server_count;
    }
    return earlier;
}

bool config_previous_holds(const struct config_previous *previous, int64_t start)
{
    return previous->is_set && start < previous->until;
}

const struct config_user *config_find_user(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->user_count; i++) {
        if (config->users[i].login.user && strcasecmp(config->users[i].login.user, name) == 0)
            return &config->users[i];
    }
    return NULL;
}

int config_find_pool(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (config->pools[i].name && strcasecmp(config->pools[i].name, name) == 0)
            return (int)i;
    }
    return CONFIG_NO_POOL;
}

int config_find_zone(const struct config *config, int first, const char *zone)
{
    for (int i = 0; first != CONFIG_NO_POOL && i < (int)config_zone_span(&config->pools[first]);
         i++) {
        const char *other = config->pools[first + i].zone;
        if (zone && other ? strcasecmp(zone, other) == 0 : zone == other)
            return first + i;
    }
    return CONFIG_NO_POOL;
}

int config_find_namesake(const struct config *config, const struct config_pool *like)
{
    return config_find_zone(config, config_find_pool(config, like->name), like->zone);
}

bool config_has_listener(const struct config *config, int pool)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        if (config->listeners[i].pool == pool)
            return true;
    }
    return false;
}

int config_stand_in_pool(const struct config *config, unsigned pool)
{
    const struct config_failover *failover = &config->pools[pool].failover;
    if (config->pools[pool].zone)
        return CONFIG_NO_POOL;
    if (failover->kind == FAILOVER_SPARE)
        return failover->spare_pool;
    return failover->kind == FAILOVER_NEXT ? (int)pool : CONFIG_NO_POOL;
}
