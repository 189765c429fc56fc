#include "cli/detect/search.h"

#include <ctype.h>

#define PREFIXES_MAX 4

static const char *const usual_tags[] = {"{}", "[]", "()", "<>", "::", "$$", "||", "##"};

/* Tried beside a number's default. The only numbers are counts of points. */
static const unsigned usual_numbers[] = {50, 100, 160};

/* Which part of a key is hashed. */
struct shape {
    char hash_tag[3];
    char hash_stop[PLACEMENT_STOP_MAX + 1];
    char prefix[PLACEMENT_TEXT_MAX + 1];
};

struct shapes {
    struct shape list[2 + PREFIXES_MAX + COUNT_OF(usual_tags)];
    size_t count;
    size_t essential; /* the first so many, tags included, are tried even after a full fit */
};

static size_t common_size(struct slice a, struct slice b)
{
    size_t size = 0;
    while (size < a.size && size < b.size && a.data[size] == b.data[size])
        size++;
    return size;
}

/* The longest start of more than half the keys. They are sorted, so the middle one has it. */
static struct slice majority_prefix(const struct sample *sample)
{
    size_t half = sample->key_count / 2;
    struct slice prefix = {sample->keys[half].key.data, 0};
    for (size_t i = 0; i + half < sample->key_count; i++) {
        size_t size = common_size(sample->keys[i].key, sample->keys[i + half].key);
        if (size > prefix.size)
            prefix.size = size;
    }
    return prefix;
}

/* A client's prefix ends at punctuation, or where the keys start to differ. */
static void add_prefixes(struct shapes *shapes, const struct sample *sample)
{
    struct slice prefix = majority_prefix(sample);
    size_t of_all = common_size(sample->keys[0].key, sample->keys[sample->key_count - 1].key);
    size_t added = 0;
    for (size_t size = 1; size <= prefix.size && added < PREFIXES_MAX; size++) {
        unsigned char last = (unsigned char)prefix.data[size - 1];
        /* A configuration holds only text. */
        if (!isgraph(last))
            return;
        if (ispunct(last) || size == of_all) {
            memcpy(shapes->list[shapes->count++].prefix, prefix.data, size);
            added++;
        }
    }
}

static bool some_key_has_tag(const struct sample *sample, const char *tag)
{
    for (size_t i = 0; i < sample->key_count; i++) {
        struct slice key = sample->keys[i].key;
        const char *open = memchr(key.data, tag[0], key.size);
        if (open && (const char *)memrchr(key.data, tag[1], key.size) > open)
            return true;
    }
    return false;
}

static void find_shapes(struct shapes *shapes, const struct sample *sample)
{
    *shapes = (struct shapes){.count = 1};
    const struct placement_options *given = &sample->pool->placement;
    struct shape *own = &shapes->list[0];
    put_slice(own->hash_tag, slice_of(given->hash_tag));
    put_slice(own->prefix, slice_of(given->unhashed_prefix));
    put_slice(own->hash_stop, slice_of(given->hash_stop));
    if (*own->hash_tag || *own->prefix || *own->hash_stop)
        shapes->count++; /* the whole key */
    for (size_t i = 0; i < COUNT_OF(usual_tags); i++) {
        if (some_key_has_tag(sample, usual_tags[i]))
            put_slice(shapes->list[shapes->count++].hash_tag, slice_of(usual_tags[i]));
    }
    shapes->essential = shapes->count;
    add_prefixes(shapes, sample);
}

static bool same_kind(const struct match *a, const struct match *b)
{
    return a->options.scheme == b->options.scheme &&
           a->options.numbers[PLACEMENT_HASH] == b->options.numbers[PLACEMENT_HASH];
}

/* Keeps the match if it beats the one of its kind or, in a full list, the last. */
static void try_guess(struct search *search, struct match match)
{
    if (!match_score(&match, search->sample))
        return;
    search->tried++;
    size_t at = 0;
    while (at < search->match_count && at < SEARCH_MATCHES_MAX - 1 &&
           !same_kind(&search->matches[at], &match))
        at++;
    if (at == search->match_count) {
        search->match_count++;
    } else if (match_compare(&match, &search->matches[at]) < 0) {
        match_fini(&search->matches[at]);
    } else {
        match_fini(&match);
        return;
    }
    for (; at > 0 && match_compare(&match, &search->matches[at - 1]) < 0; at--)
        search->matches[at] = search->matches[at - 1];
    search->matches[at] = match;
}

/* Gives an option its next value to try. After the last, returns false and starts again. */
static bool next_value(const struct placement_option *option, unsigned *number)
{
    if (option->kind == PLACEMENT_TEXT)
        return false;
    if (option->kind == PLACEMENT_FLAG) {
        *number = !*number;
    } else if (option->kind == PLACEMENT_CHOICE) {
        *number = option->choice(*number + 1) ? *number + 1 : 0;
    } else {
        unsigned after = *number == option->default_number ? 0 : *number;
        *number = option->default_number;
        for (size_t i = COUNT_OF(usual_numbers); i-- > 0 && usual_numbers[i] > after;) {
            if (usual_numbers[i] != option->default_number)
                *number = usual_numbers[i];
        }
    }
    return *number != option->default_number;
}

/* Counts through every combination, from the defaults and back to them. */
static bool next_options(struct placement_options *options)
{
    const struct placement_option *option;
    for (size_t i = 0; (option = placement_option_at(options->scheme, i)); i++) {
        if (next_value(option, &options->numbers[option->id]))
            return true;
    }
    return false;
}

static bool takes_weights(const struct placement_options *options, const struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        if (!placement_takes_weight(options, roster->servers[i].weight))
            return false;
    }
    return true;
}

static void try_schemes(struct search *search, const struct roster *roster,
                        const struct shape *shape)
{
    struct match guess = {
        .roster = roster,
        .distinct = sample_count_distinct(search->sample, shape->hash_tag, shape->hash_stop)};
    const struct placement_scheme *scheme;
    for (size_t i = 0; (scheme = placement_scheme_at(i)); i++) {
        placement_options_init(&guess.options, scheme);
        if (!takes_weights(&guess.options, roster))
            continue;
        put_slice(guess.options.hash_stop, slice_of(shape->hash_stop));
        put_slice(guess.options.hash_tag, slice_of(shape->hash_tag));
        put_slice(guess.options.unhashed_prefix, slice_of(shape->prefix));
        do
            try_guess(search, guess);
        while (next_options(&guess.options));
    }
}

void search_run(struct search *search, const struct sample *sample)
{
    *search = (struct search){.sample = sample};
    search->rosters = roster_new_all(sample, &search->roster_count);
    /* The user's own may have a seed or a number that we would never guess. */
    const struct placement_options *given = &sample->pool->placement;
    size_t distinct = sample_count_distinct(sample, given->hash_tag, given->hash_stop);
    try_guess(search,
              (struct match){.options = *given, .roster = search->rosters, .distinct = distinct});

    struct shapes shapes;
    find_shapes(&shapes, sample);
    for (size_t i = 0; i < search->roster_count * shapes.count; i++) {
        try_schemes(search, &search->rosters[i / shapes.count], &shapes.list[i % shapes.count]);
        if (search->matches[0].share == 1 && i % shapes.count + 1 >= shapes.essential)
            break;
    }
}

void search_fini(struct search *search)
{
    for (size_t i = 0; i < search->match_count; i++)
        match_fini(&search->matches[i]);
    roster_free_all(search->rosters, search->roster_count);
}
