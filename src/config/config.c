#include "config/config.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "config/document.h"
#include "config/rules.h"
#include "config/schema.h"
#include "config/twemproxy.h"

static void add_text(struct node *mapping, const char *key, const char *text, const char *origin)
{
    node_set_text(node_add(mapping, key, (struct position){.origin = origin}), slice_of(text));
}

/* The tree of the file that `-s` and `-l` stand for. */
static void build_from_options(struct node *root, const struct config_source *source)
{
    root->position = root->key_position = (struct position){.origin = "the server list"};
    struct node *pool = node_add(node_add(root, "pools", root->position), "main", root->position);
    add_text(pool, "servers", source->servers ? source->servers : "", root->position.origin);
    if (source->listen)
        add_text(root, "listen", source->listen, "--listen");
}

static void add_default_listener(struct node *root)
{
    if ((root->kind != NODE_MAPPING && root->kind != NODE_EMPTY) || node_find(root, "listen"))
        return;
    const char *address = getenv("MCRING_LISTEN");
    add_text(root, "listen", address && *address ? address : SCHEMA_DEFAULT_LISTEN,
             "MCRING_LISTEN");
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
    add_default_listener(root);
    settings_read(&(struct reader){report, directory, schema, config}, root);
    rules_apply(config, root, report);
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
    node_fini(&root);
    return config;
}

void config_free(struct config *config)
{
    if (config)
        settings_fini(schema, config);
    free(config);
}

int config_find_pool(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (config->pools[i].name && strcasecmp(config->pools[i].name, name) == 0)
            return (int)i;
    }
    return CONFIG_NO_POOL;
}
