#include "config/schema/scheme_setting.h"

#include <stdlib.h>

#include "config/schema/values.h"
#include "config/yaml/hint.h"
#include "placement/placement.h"

typedef const char *choice_function(size_t index);

static const char *scheme_name_at(size_t index)
{
    const struct placement_scheme *scheme = placement_scheme_at(index);
    return scheme ? placement_scheme_name(scheme) : NULL;
}

/* Returns the choice as it is properly spelt, or NULL. */
static const char *read_choice(struct reader *reader, const char *key, const char *example,
                               struct node *node, choice_function *choice)
{
    char *text = NULL;
    const struct setting setting = {key, &value_name, .example = example,
                                    .max = PLACEMENT_TEXT_MAX};
    setting_read(reader, &setting, node, &text);
    if (!text)
        return NULL;
    struct hint hint = {.word = text};
    for (size_t i = 0; choice(i); i++)
        hint_offer(&hint, choice(i));
    bool found = hint.nearest && hint.distance == 0;
    char *remedy = hint_finish(&hint);
    if (!found)
        report_error(reader->report, node->position, "unknown %s " QUOTED "; %s", key, text,
                     remedy);
    free(remedy);
    free(text);
    return found ? hint.nearest : NULL;
}

static void read_text_option(struct reader *reader, const struct placement_option *option,
                             struct node *node, struct placement_options *options)
{
    char *text = NULL;
    const struct setting setting = {option->name, &value_key_part, .example = option->example,
                                    .max = PLACEMENT_TEXT_MAX};
    setting_read(reader, &setting, node, &text);
    if (text && !placement_options_set(options, option, text))
        report_error(reader->report, node->position,
                     "'%s' cannot be " QUOTED "; write %s %u ASCII characters, as in %s",
                     option->name, text, option->min == option->max ? "exactly" : "at most",
                     option->max, option->example);
    free(text);
}

static void read_option(struct reader *reader, const struct placement_option *option,
                        struct node *node, struct placement_options *options)
{
    struct setting setting = {option->name, &value_unsigned, .example = option->example,
                              .min = option->min, .max = option->max};
    unsigned *number = &options->numbers[option->id];
    if (option->kind == PLACEMENT_NUMBER) {
        setting_read(reader, &setting, node, number);
    } else if (option->kind == PLACEMENT_FLAG) {
        bool flag = *number;
        setting.type = &value_flag;
        setting_read(reader, &setting, node, &flag);
        *number = flag;
    } else if (option->kind == PLACEMENT_CHOICE) {
        const char *name = read_choice(reader, option->name, option->example, node, option->choice);
        if (name)
            placement_options_set(options, option, name);
    } else {
        read_text_option(reader, option, node, options);
    }
}

static void read_entry(struct reader *reader, struct node *entry, struct placement_options *options)
{
    struct hint hint = {.word = entry->key};
    hint_offer(&hint, "scheme");
    const struct placement_option *option;
    for (size_t i = 0; (option = placement_option_at(options->scheme, i)); i++)
        hint_offer(&hint, option->name);
    bool found = hint.nearest && hint.distance == 0;
    char *remedy = hint_finish(&hint);
    if (!found)
        report_error(reader->report, entry->key_position,
                     "the scheme %s has no option " QUOTED "; %s",
                     placement_scheme_name(options->scheme), entry->key, remedy);
    else if ((option = placement_option_find(options->scheme, hint.nearest)))
        read_option(reader, option, entry, options);
    free(remedy);
}

static void init_scheme(void *value)
{
    placement_options_init(value, NULL);
}

static void read_scheme(struct reader *reader, const struct setting *setting, struct node *node,
                        void *value)
{
    struct placement_options *options = value;
    if (node->kind != NODE_MAPPING)
        node_wrap(node, "scheme");
    struct node *named = node_find(node, "scheme");
    if (named) {
        const char *name = read_choice(reader, "scheme", setting->example, named, scheme_name_at);
        options->scheme = name ? placement_scheme_find(name) : NULL;
    }
    if (!options->scheme)
        return;
    placement_options_init(options, options->scheme);
    for (size_t i = 0; i < node->count; i++)
        read_entry(reader, &node->children[i], options);
}

static char *describe_scheme(const void *value)
{
    return placement_options_describe(value);
}

static bool is_key_of_a_scheme(const char *key)
{
    for (size_t i = 0; placement_scheme_at(i); i++) {
        if (placement_option_find(placement_scheme_at(i), key))
            return true;
    }
    return strcmp(key, "scheme") == 0;
}

const struct setting_type scheme_setting = {
    .shape = SETTING_CUSTOM,
    .init = init_scheme,
    .read = read_scheme,
    .describe = describe_scheme,
    .has_key = is_key_of_a_scheme,
};
