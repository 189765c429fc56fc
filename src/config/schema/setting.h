/* Fills a struct from a tree by a table of settings. The same table frees the struct and tells how
 * two of them differ. It knows no particular file. Any thread. */
#pragma once

#include <stdint.h>

#include "config/yaml/node.h"

/* One key of a mapping. A table of them ends with a NULL key, and is read in its own order. */
struct setting {
    const char *key;
    const struct setting_type *type;
    size_t offset;        /* of the value in its struct */
    size_t count_offset;  /* for a list, of the size_t that counts it */
    const char *fallback; /* the default, as it would be written */
    const char *example;  /* for remedies, where there is no default */
    bool required;        /* a list then needs an item */
    bool is_alternative;  /* it may stand in place of the required one */
    bool needs_restart;   /* a reload lists no change of it; announcer.c must warn instead */
    uint64_t min;
    uint64_t max; /* of a number, of a text's bytes, or of a list's items */
};

/* A row's `type` and `offset`, for `member` of `struct parent`. The compiler refuses a member that
 * is not a `filled`, which is what the type writes. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type can have none. */
#define SETTING_FIELD(type, filled, parent, member)                                                 \
    &(type), _Generic(((struct parent *)0)->member, filled: offsetof(struct parent, member))
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

struct reader {
    struct report *report;
    const char *directory;          /* of relative paths, or NULL */
    const struct setting *settings; /* the outermost table */
    void *root;                     /* the outermost struct, as far as it has been read */
};

enum setting_shape {
    SETTING_TEXT,    /* `read` gets NODE_TEXT */
    SETTING_CUSTOM,  /* `read` gets any node that is neither empty nor invalid */
    SETTING_SECTION, /* a struct of `members` */
    SETTING_LIST,    /* an array of such structs; one item needs no list around it */
    SETTING_NAMED,   /* the same from a mapping, whose keys give each item's first member */
};

struct setting_type {
    enum setting_shape shape;

    /* `init` and `fini` may be NULL. `read` reports what is wrong. */
    void (*init)(void *value);
    void (*read)(struct reader *reader, const struct setting *setting, struct node *node,
                 void *value);
    /* Equal text means an equal value, and no text an unset one. The caller frees it. */
    char *(*describe)(const void *value);
    /* In its place, for a value that refers to another part of the outermost struct. */
    char *(*describe_in)(const void *value, const void *root);
    /* The password in a value, or NULL. `describe` leaves it out. */
    const char *(*password)(const void *value);
    void (*fini)(void *value);
    /* For a custom type that reads a mapping: lets a misplaced key be pointed here. */
    bool (*has_key)(const char *key);
    /* Keys that other programs have for the parts of such a value. NULL, or ends with NULL. */
    const char *const *part_keys;

    /* For a mapping by name: may rewrite it before its items are read. Or NULL. */
    void (*prepare)(struct reader *reader, struct node *mapping);
    /* For a list: runs once its items have been read, with the struct that holds it. Or NULL. */
    void (*complete)(void *parent);

    const struct setting *members; /* the first identifies an item */
    size_t item_size;
    const char *noun;   /* what one item is called */
    bool has_shorthand; /* text stands for the first member, and commas separate items */
    bool is_optional;   /* a section that is left out stays zeroed, without its defaults */
    bool may_be_off;    /* so does one that is `off` */
    bool is_ordered;    /* a new order is a change */
};

/* Reads `node` into reader->root, which starts zeroed. Shorthand is written out in the tree, so
 * that item `i` of a list then comes from child `i` of its node. */
void settings_read(struct reader *reader, struct node *node);
/* Reads one value, for a custom type that has parts. */
void setting_read(struct reader *reader, const struct setting *setting, struct node *node,
                  void *parent);
void settings_fini(const struct setting *settings, void *parent);

/* NULL if no setting has this key in any letter case. */
const struct setting *setting_find(const struct setting *settings, const char *key);
const char *setting_example(const struct setting *setting);
/* The items of a list in `parent`. */
size_t setting_count(const struct setting *setting, const void *parent);
void *setting_item(const struct setting *setting, const void *parent, size_t index);
