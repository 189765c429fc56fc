#include "config/import/twemproxy.h"

#include <limits.h>
#include <stdlib.h>

#include "base/address.h"
#include "base/alloc.h"
#include "config/name_index.h"
#include "config/schema/values.h"
#include "config/yaml/document.h"
#include "config/yaml/hint.h"

/* Words */

static const char *const flags[] = {"false", "true", NULL};
static const char *const distributions[] = {"ketama", "modula", "random", NULL};
static const char *const hashes[] = {"one_at_a_time", "md5",      "crc16",   "crc32",    "crc32a",
                                     "fnv1_64",       "fnv1a_64", "fnv1_32", "fnv1a_32", "hsieh",
                                     "murmur",        "jenkins",  NULL};

/* Letter case counts. NULL after an error. */
static const char *read_word(struct reader *reader, const struct node *node,
                             const char *const *words)
{
    for (const char *const *word = words; *word; word++) {
        if (strcmp(*word, node->text) == 0)
            return *word;
    }
    struct hint hint = {.word = node->text};
    for (; *words; words++)
        hint_offer(&hint, *words);
    char *remedy = hint_finish(&hint);
    report_error(reader->report, node->position, "twemproxy refuses " QUOTED " for '%s'; %s",
                 node->text, node->key, remedy);
    free(remedy);
    return NULL;
}

static void read_flag(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    (void)setting;
    *(bool *)value = read_word(reader, node, flags) == flags[true];
}

static void read_distribution(struct reader *reader, const struct setting *setting,
                              struct node *node, void *value)
{
    (void)setting;
    *(const char **)value = read_word(reader, node, distributions);
}

static void read_hash(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    (void)setting;
    *(const char **)value = read_word(reader, node, hashes);
}

/* The text stays in the tree. A message never shows it, since it may be a password. */
static void check_text(struct reader *reader, const struct setting *setting, struct node *node,
                       void *value)
{
    (void)value;
    if (setting->max > 0 && strlen(node->text) != setting->max)
        report_error(reader->report, node->position,
                     "'%s' is not %u bytes long; write one such as %s", setting->key,
                     (unsigned)setting->max, setting->example);
}

/* Addresses, which twemproxy reads from the end */

/* Ends `text` at its last `separator`, and returns what followed, or NULL. */
static char *cut_last(char *text, char separator)
{
    char *at = strrchr(text, separator);
    if (at)
        *at++ = '\0';
    return at;
}

/* 0 unless `digits` is a number up to `max`. */
static unsigned to_number(const char *digits, unsigned max)
{
    uint64_t number;
    return digits && slice_to_number(slice_of(digits), max, &number) ? (unsigned)number : 0;
}

static void refuse_address(struct reader *reader, const struct node *node, const char *problem)
{
    if (strstr(node->text, "${") || strstr(node->text, "{{"))
        problem = "this is a template; fill it in first, and import the result";
    report_error(reader->report, node->position, "bad address " QUOTED ": %s", node->text, problem);
}

/* The functions that parse return NULL or a problem. */

static const char *parse_host_and_port(struct twemproxy_address *address)
{
    address->port = to_number(cut_last(address->host, ':'), UINT16_MAX);
    if (address->port == 0)
        return "twemproxy needs a port from 1 to 65535; write HOST:PORT to listen, and "
               "HOST:PORT:WEIGHT for a server";
    return strpbrk(address->host, "${[") ? "this is not a host; write a name or an IP address, "
                                           "which twemproxy takes with no brackets"
                                         : NULL;
}

static const char *parse_listener(struct twemproxy_listener *listener, const char *text)
{
    listener->address.host = must(strdup(text));
    if (*text != '/')
        return parse_host_and_port(&listener->address);
    const char *digits = cut_last(listener->address.host, ' ');
    long mode = digits ? strtol(digits, NULL, 8) : 0;
    listener->mode = (unsigned)mode;
    return mode < 0 || mode > 0777 ? "the mode is not from 0 to 0777; write PATH 0660" : NULL;
}

static const char *parse_server(struct twemproxy_server *server, const char *text)
{
    char *host = server->address.host = must(strdup(text));
    const char *name = cut_last(host, ' ');
    const char *weight = cut_last(host, ':');
    bool is_unix = *text == '/';
    if (!weight || is_unix == (strchr(host, ':') != NULL))
        return "twemproxy refuses this form; write HOST:PORT:WEIGHT or PATH:WEIGHT, then at most "
               "one space and a name";
    server->weight = to_number(weight, INT_MAX);
    if (server->weight == 0)
        return "the weight is not a whole number above 0; write one, then at most one space and a "
               "name";

    size_t size = strlen(host);
    const char *problem = is_unix ? NULL : parse_host_and_port(&server->address);
    if (server->address.port == ADDRESS_DEFAULT_PORT)
        size = strlen(host);
    /* A socket's label ends in the ':' that would come before a port. */
    if (!problem)
        server->label = must(name ? strdup(name) : strndup(text, size + is_unix));
    return problem;
}

static void read_listener(struct reader *reader, const struct setting *setting, struct node *node,
                          void *value)
{
    (void)setting;
    const char *problem = parse_listener(value, node->text);
    if (problem)
        refuse_address(reader, node, problem);
}

static void read_server(struct reader *reader, const struct node *node,
                        struct twemproxy_server *server)
{
    server->position = node->position;
    const char *problem = node->kind == NODE_TEXT ? parse_server(server, node->text) : NULL;
    if (problem)
        refuse_address(reader, node, problem);
    else if (node->kind != NODE_TEXT && node->kind != NODE_INVALID)
        report_error(reader->report, node->position,
                     "a server is one line of text; write - HOST:PORT:WEIGHT");
}

static void read_servers(struct reader *reader, const struct setting *setting, struct node *node,
                         void *value)
{
    if (node->kind != NODE_LIST) {
        report_error(reader->report, node->position,
                     "'servers' must be a list; give each its own line, such as %s",
                     setting->example);
        return;
    }
    struct twemproxy_servers *servers = value;
    servers->items = must_calloc(node->count, sizeof *servers->items);
    servers->count = node->count;
    struct name_index labels = {0};
    for (size_t i = 0; i < node->count; i++) {
        struct twemproxy_server *server = &servers->items[i];
        read_server(reader, &node->children[i], server);
        if (server->label && name_index_add(&labels, server->label, i) != i)
            report_error(reader->report, server->position,
                         "two servers are named " QUOTED "; remove one, or give each its own name",
                         server->label);
    }
    name_index_fini(&labels);
}

/* Pools */

static const struct setting_type flag = {.read = read_flag};
static const struct setting_type distribution = {.read = read_distribution};
static const struct setting_type hash = {.read = read_hash};
static const struct setting_type any_text = {.read = check_text};
static const struct setting_type listen_address = {.read = read_listener};
static const struct setting_type server_list = {SETTING_CUSTOM, .read = read_servers};

/* clang-format off */

#define FIELD(name) offsetof(struct twemproxy_pool, name)
#define NUMBER(field) VALUE_UNSIGNED(twemproxy_pool, field), .example = "1000", .max = INT_MAX
#define FLAG(field) &flag, FIELD(field), .example = "true"

static const struct setting directives[] = {
    {"listen", &listen_address, FIELD(listener), .example = "127.0.0.1:22121", .required = true},
    {"servers", &server_list, FIELD(servers), .example = "- 127.0.0.1:11211:1", .required = true},
    {"hash", &hash, FIELD(hash), .example = "fnv1a_64"},
    {"hash_tag", &any_text, .example = "\"{}\"", .max = 2},
    {"distribution", &distribution, FIELD(distribution), .example = "ketama"},
    {"timeout", NUMBER(timeout)},
    {"redis", FLAG(is_redis)},
    {"redis_auth", &any_text, .example = "PASSWORD"},
    {"redis_db", NUMBER(unused_number)},
    {"auto_eject_hosts", FLAG(ejects_hosts)},
    {"backlog", NUMBER(unused_number)},
    {"client_connections", NUMBER(unused_number)},
    {"preconnect", FLAG(unused_flag)},
    {"reuseport", FLAG(unused_flag)},
    {"server_connections", NUMBER(unused_number), .min = 1},
    {"server_failure_limit", NUMBER(unused_number)},
    {"server_retry_timeout", NUMBER(unused_number)},
    {"tcpkeepalive", FLAG(unused_flag)},
    {0},
};

/* clang-format on */

static void read_directive(struct reader *reader, struct node *entry, struct twemproxy_pool *pool)
{
    const struct setting *directive = setting_find(directives, entry->key);
    if (directive && strcmp(directive->key, entry->key) == 0) {
        setting_read(reader, directive, entry, pool);
        return;
    }
    struct hint hint = {.word = entry->key};
    for (directive = directives; directive->key; directive++)
        hint_offer(&hint, directive->key);
    char *remedy = hint_finish(&hint);
    report_error(reader->report, entry->key_position, "twemproxy has no directive " QUOTED "; %s",
                 entry->key,
                 hint.nearest
                     ? remedy
                     : "if it is a fork's, remove it, but a fork may place keys differently");
    free(remedy);
}

static bool has_servers_below(const struct node *node)
{
    for (size_t i = 0; i < node->count; i++) {
        if (node_find(&node->children[i], "servers"))
            return true;
    }
    return false;
}

static void read_pool(struct reader *reader, struct node *node, struct twemproxy_pool *pool)
{
    *pool = (struct twemproxy_pool){.node = node, .hash = "fnv1a_64", .distribution = "ketama"};
    if (!node_find(node, "listen") && !node_find(node, "servers")) {
        report_error(reader->report, node->key_position,
                     QUOTED " is not a pool, and twemproxy has only pools at the top level; indent "
                            "it if it is a pool's directive, or remove it if it is a fork's",
                     node->key);
        return;
    }
    for (size_t i = 0; i < node->count; i++)
        read_directive(reader, &node->children[i], pool);
    for (const struct setting *directive = directives; directive->key; directive++) {
        if (directive->required && !node_find(node, directive->key))
            report_error(reader->report, node->key_position,
                         "pool " QUOTED " has no '%s'; add it, with a value such as %s", node->key,
                         directive->key, directive->example);
    }
    const struct node *password = node_find(node, "redis_auth");
    if (password && !pool->is_redis)
        report_error(reader->report, password->key_position,
                     "'redis_auth' is only for a Redis pool; remove it, or add redis: true");
}

static void check_distinct_listeners(const struct node *root, struct report *report)
{
    struct name_index listeners = {0};
    for (size_t i = 0; i < root->count; i++) {
        const struct node *listen = node_find(&root->children[i], "listen");
        size_t first = listen && listen->text ? name_index_add(&listeners, listen->text, i) : i;
        if (first != i)
            report_error(report, listen->position,
                         "pool " QUOTED " listens here too; give each pool its own address",
                         root->children[first].key);
    }
    name_index_fini(&listeners);
}

static bool check_outline(const struct node *root, struct report *report)
{
    const struct node *pools = node_find(root, "pools");
    if (root->kind != NODE_MAPPING)
        report_error(report, root->position,
                     "this is not a twemproxy file; that has each pool's name and ':' at the top "
                     "level, with 'listen' and 'servers' under it");
    else if (pools && has_servers_below(pools))
        report_error(report, pools->key_position,
                     "twemproxy has no 'pools' section, so this is a fork's file or already "
                     "mcring's; move a fork's pools to the top level");
    return !report->failed;
}

bool twemproxy_load(struct twemproxy *file, const char *path, struct report *report)
{
    if (!document_load(&file->root, path, SYNTAX_TWEMPROXY, report) ||
        !check_outline(&file->root, report))
        return false;
    file->pool_count = file->root.count;
    file->pools = must_calloc(file->pool_count, sizeof *file->pools);
    struct reader reader = {.report = report, .settings = directives};
    for (size_t i = 0; i < file->pool_count; i++)
        read_pool(&reader, &file->root.children[i], &file->pools[i]);
    check_distinct_listeners(&file->root, report);
    return !report->failed;
}

void twemproxy_fini(struct twemproxy *file)
{
    for (size_t i = 0; i < file->pool_count; i++) {
        struct twemproxy_pool *pool = &file->pools[i];
        for (size_t j = 0; j < pool->servers.count; j++) {
            free(pool->servers.items[j].address.host);
            free(pool->servers.items[j].label);
        }
        free(pool->servers.items);
        free(pool->listener.address.host);
    }
    free(file->pools);
    node_fini(&file->root);
}

bool twemproxy_resembles(const struct node *root)
{
    const struct node *pools = node_find(root, "pools");
    for (size_t i = 0; root->kind == NODE_MAPPING && !pools && i < root->count; i++) {
        if (node_find(&root->children[i], "listen") && node_find(&root->children[i], "servers"))
            return true;
    }
    return false;
}
