#include "config/yaml/node.h"

#include <stdlib.h>

#include "base/alloc.h"

void node_fini(struct node *node)
{
    for (size_t i = 0; i < node->count; i++)
        node_fini(&node->children[i]);
    free(node->children);
    free(node->text);
    free(node->key);
    free(node->remark);
    *node = (struct node){0};
}

void node_set_text(struct node *node, struct slice text)
{
    text = slice_trim(text);
    node->kind = text.size > 0 ? NODE_TEXT : NODE_EMPTY;
    node->text = text.size > 0 ? must(strndup(text.data, text.size)) : NULL;
}

struct node *node_add(struct node *parent, const char *key, struct position position)
{
    parent->kind = key ? NODE_MAPPING : NODE_LIST;
    /* The room is always the next power of two. */
    if ((parent->count & (parent->count - 1)) == 0) {
        size_t room = parent->count > 0 ? 2 * parent->count : 1;
        parent->children = must(reallocarray(parent->children, room, sizeof *parent->children));
    }
    struct node *child = &parent->children[parent->count++];
    *child = (struct node){
        .position = position, .key = key ? must(strdup(key)) : NULL, .key_position = position};
    return child;
}

void node_adopt(struct node *parent, struct node *child)
{
    struct node *slot = node_add(parent, child->key, child->position);
    free(slot->key);
    *slot = *child;
    *child = (struct node){0};
}

struct node *node_find(const struct node *mapping, const char *key)
{
    for (size_t i = 0; mapping && mapping->kind == NODE_MAPPING && i < mapping->count; i++) {
        if (strcasecmp(mapping->children[i].key, key) == 0)
            return &mapping->children[i];
    }
    return NULL;
}

struct position node_position_of(const struct node *mapping, const char *key)
{
    const struct node *value = node_find(mapping, key);
    return (value ? value : mapping)->position;
}

void node_wrap(struct node *node, const char *key)
{
    struct node inner = *node;
    *node = (struct node){
        .position = inner.position, .key = inner.key, .key_position = inner.key_position};
    struct node *child = node_add(node, key, inner.position);
    inner.key = child->key;
    inner.key_position = inner.position;
    *child = inner;
}

void node_split(struct node *node)
{
    char *text = node->text;
    node->text = NULL;
    node->kind = NODE_LIST;
    for (const char *at = text; *at; at += strspn(at, ",\n")) {
        struct slice part = {at, strcspn(at, ",\n")};
        at += part.size;
        if (slice_trim(part).size > 0)
            node_set_text(node_add(node, NULL, node->position), part);
    }
    free(text);
}
