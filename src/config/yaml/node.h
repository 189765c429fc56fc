/* A tree of values with their positions, from a file or from a command line. One thread at a
 * time. */
#pragma once

#include "base/slice.h"
#include "config/yaml/report.h"

enum node_kind {
    NODE_EMPTY,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAPPING,
    NODE_INVALID, /* its error has been reported */
};

struct node {
    enum node_kind kind;
    struct position position;
    char *text; /* NODE_TEXT: never empty, and with no space at either end */
    char *key;  /* in a mapping; keys ignore letter case */
    struct position key_position;
    char *remark; /* lines of comment, in a tree that is to be written; or NULL */
    struct node *children;
    size_t count;
};

void node_fini(struct node *node);

/* Makes the node NODE_TEXT, or NODE_EMPTY if `text` is blank. */
void node_set_text(struct node *node, struct slice text);
/* Adds an empty child; `key` is NULL in a list. Earlier children may move. */
struct node *node_add(struct node *parent, const char *key, struct position position);
/* Adds `child` under its own key, and leaves it zeroed. */
void node_adopt(struct node *parent, struct node *child);
/* NULL if `mapping` is NULL, is not a mapping or lacks the key. */
struct node *node_find(const struct node *mapping, const char *key);
/* The position of the key's value, or of `mapping` if node_find finds none. */
struct position node_position_of(const struct node *mapping, const char *key);

/* Makes the node the only child of a list, or of a mapping if there is a `key`. */
void node_wrap(struct node *node, const char *key);
/* Makes text a list of its parts between commas or line ends. Blank parts are dropped. */
void node_split(struct node *node);
