#include "config/schema/slips.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/yaml/hint.h"

/* The setting that has `key` among its members, at any depth. */
static const struct setting *find_parent(const struct setting *settings, const char *key)
{
    const struct setting *parent = NULL;
    for (; settings->key && !parent; settings++) {
        const struct setting *members = settings->type->members;
        if (settings->type->has_key && settings->type->has_key(key))
            parent = settings;
        else if (members)
            parent = setting_find(members + (settings->type->shape == SETTING_NAMED), key)
                         ? settings
                         : find_parent(members, key);
    }
    return parent;
}

static bool is_named(const char *subject, const struct setting *setting)
{
    char *name = must_format("'%s'", setting->key);
    bool is_same = strcmp(subject, name) == 0;
    free(name);
    return is_same;
}

/* `zone` and `zones` are a letter apart, and only the value tells which of them was meant. */
static bool is_other_form(const struct setting *nearest, const struct node *entry,
                          bool is_outermost)
{
    if (nearest->type->shape == SETTING_NAMED)
        return is_outermost && entry->kind == NODE_TEXT;
    return nearest->type->shape == SETTING_TEXT && entry->kind == NODE_MAPPING;
}

static char *choose_remedy(const struct reader *reader, const struct setting *members,
                           const char *subject, const struct node *entry)
{
    const char *key = entry->key;
    struct hint hint = {.word = key};
    for (const struct setting *member = members; member->key; member++)
        hint_offer(&hint, member->key);
    char *remedy = hint_finish(&hint);
    const struct setting *parent = find_parent(reader->settings, key);
    /* A listener's `tls` and a pool's have one name and different keys. */
    if (parent && is_named(subject, parent))
        parent = NULL;
    bool is_outermost = setting_find(reader->settings, key) != NULL;
    bool is_misspelt = hint_is_close(&hint) &&
                       !is_other_form(setting_find(members, hint.nearest), entry, is_outermost);
    if (is_misspelt || (!parent && !is_outermost))
        return remedy;
    free(remedy);
    if (is_outermost)
        return must_format("it belongs at the top level, with no indentation");
    if (parent->type->noun)
        return must_format("it belongs to a %s, under '%s'", parent->type->noun, parent->key);
    return must_format("it belongs under '%s'", parent->key);
}

/* The member that `key` names a part of, as `port` does of an address, or NULL. */
static const struct setting *find_whole(const struct setting *members, const char *key)
{
    for (; members->key; members++) {
        const struct setting_type *type =
            members->type->has_shorthand ? members->type->members->type : members->type;
        for (const char *const *part = type->part_keys; part && *part; part++) {
            if (strcasecmp(*part, key) == 0)
                return members;
        }
    }
    return NULL;
}

void slips_refuse_unknown_keys(struct reader *reader, const struct setting *members,
                               const struct node *mapping, const char *subject)
{
    const struct setting *explained = NULL;
    for (size_t i = 0; i < mapping->count; i++) {
        const struct node *entry = &mapping->children[i];
        const struct setting *whole = find_whole(members, entry->key);
        if (setting_find(members, entry->key) || (whole && whole == explained))
            continue;
        char *remedy = whole ? must_format("write the host and the port together, as in %s: %s",
                                           whole->key, setting_example(whole))
                             : choose_remedy(reader, members, subject, entry);
        report_error(reader->report, entry->key_position, "unknown key " QUOTED "; %s", entry->key,
                     remedy);
        free(remedy);
        explained = whole ? whole : explained;
    }
}

bool slips_explain_absence(const struct setting *members, const struct setting *member,
                           const struct node *mapping)
{
    struct hint hint = {.word = member->key};
    bool has_part = false;
    for (size_t i = 0; i < mapping->count; i++) {
        const char *key = mapping->children[i].key;
        has_part |= find_whole(members, key) == member;
        if (!setting_find(members, key))
            hint_offer(&hint, key);
    }
    free(hint_finish(&hint));
    return has_part || hint.nearest != NULL;
}

void slips_refuse_split_address(struct reader *reader, const struct setting *members,
                                struct node *item)
{
    if (item->kind != NODE_MAPPING || item->count != 1)
        return;
    const struct node *entry = item->children;
    uint64_t port;
    if (entry->kind != NODE_TEXT || !slice_to_number(slice_of(entry->text), UINT16_MAX, &port))
        return;
    struct hint hint = {.word = entry->key};
    for (const struct setting *member = members; member->key; member++)
        hint_offer(&hint, member->key);
    free(hint_finish(&hint));
    if (hint.nearest || find_whole(members, entry->key))
        return;
    report_error(reader->report, entry->key_position,
                 "a space after ':' splits the address; remove it, as in %.120s:%s", entry->key,
                 entry->text);
    item->kind = NODE_INVALID;
}

/* An item may be named like a setting, if it has the setting that every item needs. */
static bool is_outdented(const struct setting *members, const struct node *entry)
{
    for (const struct setting *member = members; member->key; member++) {
        if ((member->required || member->is_alternative) && node_find(entry, member->key))
            return false;
    }
    return setting_find(members, entry->key) != NULL;
}

void slips_refuse_outdented(struct reader *reader, const struct setting_type *type,
                            struct node *mapping)
{
    struct node items = {.kind = NODE_MAPPING};
    bool lacks_name = false;
    for (size_t i = 0; i < mapping->count; i++) {
        struct node *entry = &mapping->children[i];
        if (!is_outdented(type->members + 1, entry)) {
            node_adopt(&items, entry);
            lacks_name = false;
            continue;
        }
        if (items.count == 0) {
            report_error(reader->report, entry->key_position,
                         "the %s has no name; add a line such as '%s:' above " QUOTED
                         ", and indent the settings under it",
                         type->noun, type->members->example, entry->key);
            node_add(&items, type->members->example, entry->key_position);
            lacks_name = true;
        }
        struct node *item = &items.children[items.count - 1];
        if (!lacks_name)
            report_error(reader->report, entry->key_position,
                         QUOTED " is level with the %ss' names; indent it under " QUOTED,
                         entry->key, type->noun, item->key);
        if (item->kind == NODE_MAPPING || item->kind == NODE_EMPTY)
            node_adopt(item, entry);
        node_fini(entry);
    }
    free(mapping->children);
    mapping->children = items.children;
    mapping->count = items.count;
}
