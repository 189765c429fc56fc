#include "config/yaml/document.h"

#include "config/name_index.h"
#include "config/yaml/variables.h"

/* Long text counts as several values, so that one limit bounds the tree's memory. */
#define BYTES_PER_VALUE 64

struct copier {
    yaml_document_t document;
    const char *path;
    enum syntax_dialect dialect;
    struct report *report;
    size_t depth;
    size_t values;
    bool stopped;
};

static void copy(struct copier *copier, const yaml_node_t *from, struct node *to);

static struct position position_of(const struct copier *copier, const yaml_node_t *node)
{
    return syntax_position(copier->path, node->start_mark);
}

static const char *text_of(const yaml_node_t *scalar)
{
    return (const char *)scalar->data.scalar.value;
}

static bool is_plain(const yaml_node_t *node, const char *word)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           strcasecmp(text_of(node), word) == 0;
}

static void stop(struct copier *copier, const yaml_node_t *at, const char *problem)
{
    if (!copier->stopped)
        report_error(copier->report, position_of(copier, at), "%s", problem);
    copier->stopped = true;
}

/* Each part between commas may become a node later. */
static void count_value(struct copier *copier, const yaml_node_t *at, const char *text)
{
    copier->values += 1 + strlen(text) / BYTES_PER_VALUE;
    for (const char *comma = text; (comma = strpbrk(comma, ",\n")); comma++)
        copier->values++;
    if (copier->values > SYNTAX_VALUES_MAX)
        stop(copier, at,
             "with its aliases and variables, the file has more than 250000 keys and values; "
             "shorten its lists");
}

/* Text pasted from a page or a word processor has characters that look like YAML's own, or like
 * nothing. They would silently become part of a name or a prefix. */
static const char *find_lookalike(const char *text)
{
    static const struct {
        const char *characters[6];
        const char *problem;
    } lookalikes[] = {
        {{"\u201c", "\u201d", "\u201e", "\u2018", "\u2019"},
         "curly quotes are not quotes in YAML; use straight ones"},
        {{"\u00a0", "\u202f", "\u3000"},
         "this has a non-breaking or wide space; replace it with a plain one"},
        {{"\u200b", "\u200e", "\u2060", "\ufeff"},
         "this has an invisible character; delete the text and type it again"},
    };
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++) {
        for (const char *const *each = lookalikes[i].characters; *each; each++) {
            if (strstr(text, *each))
                return lookalikes[i].problem;
        }
    }
    return NULL;
}

/* `text` is what the scalar stands for. */
static const char *find_bad_text(const yaml_node_t *scalar, const char *text)
{
    if (strlen(text_of(scalar)) != scalar->data.scalar.length)
        return "text cannot contain a NUL; remove the escape";
    return find_lookalike(text);
}

/* For a value that may have a password in it. */
static bool is_secret(const struct node *node)
{
    return node->key &&
           (strcasecmp(node->key, "password") == 0 || strcasecmp(node->key, "login") == 0);
}

static void copy_scalar(struct copier *copier, const yaml_node_t *from, struct node *to)
{
    const char *text = is_plain(from, "~") || is_plain(from, "null") ? "" : text_of(from);
    char *expanded = NULL;
    count_value(copier, from, text);
    if (copier->dialect == SYNTAX_MCRING && strstr(text, "${")) {
        text = expanded = (is_secret(to) ? variables_expand_secret
                                         : variables_expand)(text, copier->report, to->position);
        count_value(copier, from, expanded ? expanded : "");
    }
    const char *problem = text ? find_bad_text(from, text) : NULL;
    if (problem)
        report_error(copier->report, to->position, "%s", problem);
    if (text && !problem)
        node_set_text(to, slice_of(text));
    else
        to->kind = NODE_INVALID;
    free(expanded);
}

static void copy_list(struct copier *copier, const yaml_node_t *from, struct node *to)
{
    to->kind = NODE_LIST;
    for (const yaml_node_item_t *item = from->data.sequence.items.start;
         item < from->data.sequence.items.top && !copier->stopped; item++)
        copy(copier, yaml_document_get_node(&copier->document, *item),
             node_add(to, NULL, to->position));
}

/* Moves to `to` the entries of `source` whose keys it lacks. */
static void merge(struct copier *copier, struct node *source, struct node *to,
                  struct name_index *keys)
{
    if (source->kind != NODE_MAPPING) {
        report_error(copier->report, source->position,
                     "'<<' merges only mappings; write <<: *NAME, where &NAME marks a mapping");
        return;
    }
    for (size_t i = 0; i < source->count; i++) {
        struct node *entry = &source->children[i];
        if (name_index_add(keys, entry->key, to->count) == to->count)
            node_adopt(to, entry);
    }
}

static void copy_merged(struct copier *copier, const yaml_node_t *from, struct node *to,
                        struct name_index *keys)
{
    struct node sources = {0};
    copy(copier, from, &sources);
    if (sources.kind != NODE_LIST)
        node_wrap(&sources, NULL);
    for (size_t i = 0; i < sources.count && !copier->stopped; i++)
        merge(copier, &sources.children[i], to, keys);
    node_fini(&sources);
}

static void copy_entry(struct copier *copier, const yaml_node_t *key, const yaml_node_t *value,
                       struct node *to, struct name_index *keys)
{
    struct position position = position_of(copier, key);
    const char *problem =
        key->type == YAML_SCALAR_NODE
            ? find_bad_text(key, text_of(key))
            : "a key must be plain text; put text with brackets or braces in quotes";
    if (problem) {
        stop(copier, key, problem);
        return;
    }
    count_value(copier, key, text_of(key));
    size_t first = name_index_add(keys, text_of(key), to->count);
    if (first >= to->count)
        copy(copier, value, node_add(to, text_of(key), position));
    else
        report_error(copier->report, position,
                     "the key " QUOTED " is repeated; keep either this one or that on line %u",
                     text_of(key), to->children[first].key_position.line);
}

/* A mapping's own keys win over merged ones, wherever the `<<` stands. */
static void copy_mapping(struct copier *copier, const yaml_node_t *from, struct node *to)
{
    to->kind = NODE_MAPPING;
    struct name_index keys = {.ignores_case = true};
    const yaml_node_t *merged = NULL;
    for (const yaml_node_pair_t *pair = from->data.mapping.pairs.start;
         pair < from->data.mapping.pairs.top && !copier->stopped; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&copier->document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(&copier->document, pair->value);
        if (copier->dialect != SYNTAX_MCRING || !is_plain(key, "<<"))
            copy_entry(copier, key, value, to, &keys);
        else if (merged)
            stop(copier, key, "the key '<<' is repeated; write <<: [*FIRST, *SECOND]");
        else
            merged = value;
    }
    if (merged)
        copy_merged(copier, merged, to, &keys);
    name_index_fini(&keys);
}

static void copy(struct copier *copier, const yaml_node_t *from, struct node *to)
{
    to->position = position_of(copier, from);
    if (from->tag[0] == '!')
        stop(copier, from, "YAML tags are not supported; put text that starts with '!' in quotes");
    if (copier->depth > SYNTAX_DEPTH_MAX)
        stop(copier, from, "an alias contains itself, or nests too deep; write the value out");
    if (copier->stopped)
        return;

    copier->depth++;
    if (from->type == YAML_SCALAR_NODE) {
        copy_scalar(copier, from, to);
    } else {
        count_value(copier, from, "");
        (from->type == YAML_SEQUENCE_NODE ? copy_list : copy_mapping)(copier, from, to);
    }
    copier->depth--;
}

bool document_load(struct node *root, const char *path, enum syntax_dialect dialect,
                   struct report *report)
{
    struct copier copier = {.path = path, .dialect = dialect, .report = report};
    if (!syntax_load(&copier.document, path, dialect, report))
        return false;
    copy(&copier, yaml_document_get_root_node(&copier.document), root);
    root->key_position = root->position;
    yaml_document_delete(&copier.document);
    return !copier.stopped;
}
