#include "config/schema/setting.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/schema/slips.h"
#include "config/schema/values.h"

static void read_members(struct reader *reader, const struct setting *members, struct node *node,
                         const char *subject, void *parent);

static void *value_of(const struct setting *setting, void *parent)
{
    return (char *)parent + setting->offset;
}

static bool has_items(const struct setting *setting)
{
    return setting->type->shape == SETTING_LIST || setting->type->shape == SETTING_NAMED;
}

const char *setting_example(const struct setting *setting)
{
    return setting->example ? setting->example : setting->fallback;
}

size_t setting_count(const struct setting *setting, const void *parent)
{
    return *(const size_t *)((const char *)parent + setting->count_offset);
}

void *setting_item(const struct setting *setting, const void *parent, size_t index)
{
    char *items;
    memcpy(&items, (const char *)parent + setting->offset, sizeof items);
    return items + index * setting->type->item_size;
}

const struct setting *setting_find(const struct setting *settings, const char *key)
{
    while (settings->key && strcasecmp(settings->key, key) != 0)
        settings++;
    return settings->key ? settings : NULL;
}

static void read_text(struct reader *reader, const struct setting *setting, const char *text,
                      struct position position, void *parent)
{
    struct node node = {.position = position, .key_position = position};
    node_set_text(&node, slice_of(text));
    setting_read(reader, setting, &node, parent);
    node_fini(&node);
}

static void read_item(struct reader *reader, const struct setting *setting, struct node *node,
                      void *item)
{
    const struct setting_type *type = setting->type;
    const struct setting *members = type->members;
    char *subject;
    if (type->shape == SETTING_NAMED) {
        read_text(reader, members++, node->key, node->key_position, item);
        subject = must_format("%s " QUOTED, type->noun, node->key);
    } else {
        if (type->has_shorthand && node->kind == NODE_TEXT)
            node_wrap(node, members->key);
        else if (type->has_shorthand)
            slips_refuse_split_address(reader, members, node);
        node->key_position = node->position;
        subject = must_format("this %s", type->noun);
    }
    read_members(reader, members, node, subject, item);
    free(subject);
}

static void read_items(struct reader *reader, const struct setting *setting, struct node *node,
                       void *parent)
{
    const struct setting_type *type = setting->type;
    if (type->shape == SETTING_LIST && type->has_shorthand && node->kind == NODE_TEXT)
        node_split(node);
    if (type->shape == SETTING_LIST && node->kind == NODE_MAPPING && node->count > 0)
        node_wrap(node, NULL);
    if (type->shape == SETTING_NAMED && node->kind == NODE_MAPPING) {
        slips_refuse_outdented(reader, type, node);
        if (type->prepare)
            type->prepare(reader, node);
    }

    bool is_none = node->kind != NODE_TEXT && node->count == 0;
    if (!is_none && node->kind != (type->shape == SETTING_LIST ? NODE_LIST : NODE_MAPPING)) {
        report_error(reader->report, node->position, "'%s' must be a %s; write it as %s: %s",
                     setting->key, type->shape == SETTING_LIST ? "list" : "mapping by name",
                     setting->key, setting_example(setting));
    } else if (is_none && setting->required) {
        report_error(reader->report, node->key_position, "there are no %ss; add one, as in %s: %s",
                     type->noun, setting->key, setting_example(setting));
    } else if (node->count > setting->max) {
        report_error(reader->report, node->key_position,
                     "'%s' has %zu %ss; keep it to %" PRIu64 " or fewer", setting->key, node->count,
                     type->noun, setting->max);
    } else {
        void *items = must_calloc(node->count, type->item_size);
        memcpy(value_of(setting, parent), &items, sizeof items);
        *(size_t *)((char *)parent + setting->count_offset) = node->count;
        for (size_t i = 0; i < node->count; i++)
            read_item(reader, setting, &node->children[i], setting_item(setting, parent, i));
        if (type->complete)
            type->complete(parent);
    }
}

void setting_read(struct reader *reader, const struct setting *setting, struct node *node,
                  void *parent)
{
    const struct setting_type *type = setting->type;
    if (type->may_be_off && node->kind == NODE_TEXT && value_is_off(node->text))
        return;
    if (type->shape == SETTING_SECTION) {
        char *subject = must_format("'%s'", setting->key);
        read_members(reader, type->members, node, subject, value_of(setting, parent));
        free(subject);
    } else if (node->kind == NODE_INVALID) {
        return;
    } else if (has_items(setting)) {
        read_items(reader, setting, node, parent);
    } else if (node->kind == NODE_EMPTY) {
        report_error(reader->report, node->key_position, "'%s' has no value; give one, such as %s",
                     setting->key, setting_example(setting));
    } else if (type->shape == SETTING_TEXT && node->kind != NODE_TEXT) {
        report_error(reader->report, node->position,
                     "'%s' takes one value, not a %s; write one such as %s, in quotes if it has "
                     "brackets or braces or ends in ':'",
                     setting->key, node->kind == NODE_LIST ? "list" : "mapping",
                     setting_example(setting));
    } else {
        type->read(reader, setting, node, value_of(setting, parent));
    }
}

static void refuse_as_mapping(struct reader *reader, const struct setting *members,
                              const struct node *node, const char *subject)
{
    bool lacks_space = node->kind == NODE_TEXT && strchr(node->text, ':');
    report_error(reader->report, node->position,
                 "%s must be a mapping; write keys and values%s, as in %s: %s", subject,
                 lacks_space ? " with a space after each key's ':'" : "", members->key,
                 setting_example(members));
}

static bool is_excused(const struct setting *members, const struct setting *absent,
                       const struct node *mapping)
{
    for (const struct setting *member = members; member->key; member++) {
        if (member->is_alternative && node_find(mapping, member->key))
            return true;
        if ((member == absent || member->is_alternative) &&
            slips_explain_absence(members, member, mapping))
            return true;
    }
    return false;
}

/* A required list that was emptied in favour of its alternative should not be asked for an item. */
static bool is_left_over(const struct setting *members, const struct setting *member,
                         const struct node *mapping)
{
    const struct node *value = node_find(mapping, member->key);
    if (!member->required || !has_items(member) || value->kind == NODE_TEXT || value->count > 0)
        return false;
    while (members->key && !(members->is_alternative && node_find(mapping, members->key)))
        members++;
    return members->key != NULL;
}

/* Every member gets its default, even where the node is no mapping. */
static void read_members(struct reader *reader, const struct setting *members, struct node *node,
                         const char *subject, void *parent)
{
    bool is_mapping = node->kind == NODE_MAPPING || node->kind == NODE_EMPTY;
    if (is_mapping)
        slips_refuse_unknown_keys(reader, members, node, subject);
    else if (node->kind != NODE_INVALID)
        refuse_as_mapping(reader, members, node, subject);

    for (const struct setting *member = members; member->key; member++) {
        if (member->type->init)
            member->type->init(value_of(member, parent));
        struct node *value = node_find(node, member->key);
        if (value && is_left_over(members, member, node))
            continue;
        if (value)
            setting_read(reader, member, value, parent);
        else if (member->fallback ||
                 (member->type->shape == SETTING_SECTION && !member->type->is_optional))
            read_text(reader, member, member->fallback ? member->fallback : "", node->position,
                      parent);
        else if (member->required && is_mapping && !is_excused(members, member, node))
            report_error(reader->report, node->key_position, "%s has no %s; add %s: %s", subject,
                         member->key, member->key, setting_example(member));
    }
}

void settings_read(struct reader *reader, struct node *node)
{
    read_members(reader, reader->settings, node, "the configuration", reader->root);
}

void settings_fini(const struct setting *settings, void *parent)
{
    for (const struct setting *setting = settings; setting->key; setting++) {
        const struct setting_type *type = setting->type;
        if (has_items(setting)) {
            size_t count = setting_count(setting, parent);
            for (size_t i = 0; i < count; i++)
                settings_fini(type->members, setting_item(setting, parent, i));
            free(*(void **)value_of(setting, parent));
        } else if (type->shape == SETTING_SECTION) {
            settings_fini(type->members, value_of(setting, parent));
        } else if (type->fini) {
            type->fini(value_of(setting, parent));
        }
    }
}
