/* The options of placement.h: finding, setting, comparing and describing them. */
#include <stdlib.h>

#include "base/alloc.h"
#include "placement/scheme.h"

static const struct placement_option options_of_every_scheme[] = {
    {
        .id = PLACEMENT_HASH_TAG,
        .kind = PLACEMENT_TEXT,
        .name = "hash_tag",
        .min = 2,
        .max = 2,
        .example = "\"{}\"",
    },
    {
        .id = PLACEMENT_UNHASHED_PREFIX,
        .kind = PLACEMENT_TEXT,
        .name = "unhashed_prefix",
        .min = 1,
        .max = PLACEMENT_TEXT_MAX,
        .example = "\"app:\"",
    },
    {
        .id = PLACEMENT_HASH_STOP,
        .kind = PLACEMENT_TEXT,
        .name = "hash_stop",
        .min = 1,
        .max = PLACEMENT_STOP_MAX,
        .example = "\"|#|\"",
    },
};

const struct placement_option *placement_option_at(const struct placement_scheme *scheme,
                                                   size_t index)
{
    size_t own = 0;
    while (own < COUNT_OF(scheme->options) && scheme->options[own].name)
        own++;
    if (index < own)
        return &scheme->options[index];
    index -= own;
    return index < COUNT_OF(options_of_every_scheme) ? &options_of_every_scheme[index] : NULL;
}

const struct placement_option *placement_option_find(const struct placement_scheme *scheme,
                                                     const char *name)
{
    for (size_t i = 0;; i++) {
        const struct placement_option *option = placement_option_at(scheme, i);
        if (!option || strcmp(option->name, name) == 0)
            return option;
    }
}

void placement_options_init(struct placement_options *options,
                            const struct placement_scheme *scheme)
{
    *options = (struct placement_options){.scheme = scheme ? scheme : placement_scheme_at(0)};
    const struct placement_option *option;
    for (size_t i = 0; (option = placement_option_at(options->scheme, i)); i++)
        options->numbers[option->id] = option->default_number;
}

/* A flag is a choice of two. */
static const char *choice_name(const struct placement_option *option, size_t index)
{
    static const char *const flag_names[] = {"false", "true"};
    if (option->kind == PLACEMENT_FLAG)
        return index < COUNT_OF(flag_names) ? flag_names[index] : NULL;
    return option->choice(index);
}

const char *placement_options_text(const struct placement_options *options,
                                   enum placement_option_id id)
{
    if (id == PLACEMENT_HASH_TAG)
        return options->hash_tag;
    if (id == PLACEMENT_UNHASHED_PREFIX)
        return options->unhashed_prefix;
    if (id == PLACEMENT_HASH_STOP)
        return options->hash_stop;
    return id == PLACEMENT_SEED ? options->seed : "";
}

bool placement_options_set(struct placement_options *options, const struct placement_option *option,
                           const char *text)
{
    struct slice given = slice_of(text);
    if (option->kind == PLACEMENT_TEXT) {
        if (given.size < option->min || given.size > option->max)
            return false;
        *put_slice((char *)placement_options_text(options, option->id), given) = '\0';
        return true;
    }
    if (option->kind == PLACEMENT_NUMBER) {
        uint64_t number;
        if (!slice_to_number(given, option->max, &number) || number < option->min)
            return false;
        options->numbers[option->id] = (unsigned)number;
        return true;
    }
    for (unsigned i = 0; choice_name(option, i); i++) {
        if (strcmp(choice_name(option, i), text) == 0) {
            options->numbers[option->id] = i;
            return true;
        }
    }
    return false;
}

bool placement_options_equal(const struct placement_options *a, const struct placement_options *b)
{
    for (enum placement_option_id id = 0; id < PLACEMENT_OPTION_COUNT; id++) {
        if (a->numbers[id] != b->numbers[id] ||
            strcmp(placement_options_text(a, id), placement_options_text(b, id)) != 0)
            return false;
    }
    return a->scheme == b->scheme;
}

char *placement_options_written(const struct placement_options *options,
                                const struct placement_option *option)
{
    unsigned number = options->numbers[option->id];
    const char *text = placement_options_text(options, option->id);
    if (number == option->default_number && text[0] == '\0')
        return NULL;
    if (option->kind == PLACEMENT_NUMBER)
        return must_format("%u", number);
    return must(strdup(option->kind == PLACEMENT_TEXT ? text : choice_name(option, number)));
}

char *placement_options_describe(const struct placement_options *options)
{
    char *list = NULL;
    const struct placement_option *option;
    for (size_t i = 0; (option = placement_option_at(options->scheme, i)); i++) {
        char *text = placement_options_written(options, option);
        if (!text)
            continue;
        const char *quote = option->kind == PLACEMENT_TEXT ? "\"" : "";
        char *item = must_format("%s %s%s%s", option->name, quote, text, quote);
        list = must_list(list, item);
        free(item);
        free(text);
    }
    const char *name = options->scheme->name;
    char *description = list ? must_format("%s (%s)", name, list) : must(strdup(name));
    free(list);
    return description;
}

bool placement_uses_weights(const struct placement_options *options)
{
    if (options->numbers[PLACEMENT_IGNORE_WEIGHTS])
        return false;
    return options->scheme->uses_weights || options->numbers[PLACEMENT_WEIGHTED];
}

bool placement_takes_weight(const struct placement_options *options, double weight)
{
    return weight >= PLACEMENT_WEIGHT_MIN && weight <= PLACEMENT_WEIGHT_MAX &&
           (options->scheme->takes_fractions || placement_weight_is_whole(weight));
}

bool placement_has_ring(const struct placement_options *options)
{
    return options->scheme->count_points != NULL;
}
