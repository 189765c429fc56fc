#include "model.h"

#include <ctype.h>
#include <xxhash.h>

#define KEY_MAX 250
#define VALUE_LARGE 20000
#define VALUE_HUGE 1000000
/* Past this, memcached hangs up on any unfinished line but a `get` or `gets`. */
#define LINE_MAX_USUAL 2048
/* Of a meta line, with its verb. Past this, an `ms` has its value run as commands. */
#define META_WORDS_MAX 19

/* A letter of `grammar` for each word: k a key, K one or more, f client flags, t a lifetime,
 * l the length of a value, n a 64-bit number, 0 a zero, and * any meta flags. What follows a ? may
 * be left out. */
static const struct model_verb {
    const char *name;
    const char *grammar;
    const char *hit;
    const char *miss;
} model_verbs[] = {
    {"get", "K", NULL, NULL},
    {"gets", "K", NULL, NULL},
    {"gat", "tK", NULL, NULL},
    {"gats", "tK", NULL, NULL},
    {"set", "kftl", "STORED", "NOT_STORED"},
    {"add", "kftl", "STORED", "NOT_STORED"},
    {"replace", "kftl", "STORED", "NOT_STORED"},
    {"append", "kftl", "STORED", "NOT_STORED"},
    {"prepend", "kftl", "STORED", "NOT_STORED"},
    {"cas", "kftln", "STORED", "EXISTS"},
    {"incr", "kn", "18446744073709551615", "NOT_FOUND"},
    {"decr", "kn", "0", "NOT_FOUND"},
    {"touch", "kt", "TOUCHED", "NOT_FOUND"},
    {"delete", "k?0", "DELETED", "NOT_FOUND"},
    {"mg", "k*", "HD", "EN"},
    {"ms", "kl*", "HD", "NS"},
    {"md", "k*", "HD", "NF"},
    {"ma", "k*", "HD", "NF"},
    {"me", "k*", "ME", "EN"},
    {"flush_all", "?t", "OK", NULL},
    {"version", "", "VERSION 1.6.18", NULL},
};

bool model_is(const struct model_request *request, const char *name)
{
    return strcmp(request->verb->name, name) == 0;
}

/* Reading */

/* Words have one space between them, and none around. */
static struct slice take_word(struct slice *rest)
{
    const char *space = memchr(rest->data, ' ', rest->size);
    struct slice word = space ? slice_between(rest->data, space) : *rest;
    *rest = slice_after(*rest, word.size + (space != NULL));
    CHECK(word.size > 0 && (!space || rest->size > 0));
    return word;
}

static uint64_t read_number(struct slice word, uint64_t max)
{
    CHECK(word.size == 1 || (word.size > 1 && word.data[0] != '0'));
    uint64_t number = 0;
    for (size_t i = 0; i < word.size; i++) {
        unsigned digit = (unsigned char)word.data[i] - (unsigned)'0';
        CHECK(digit <= 9 && digit <= max && number <= (max - digit) / 10);
        number = number * 10 + digit;
    }
    return number;
}

static void check_lifetime(struct slice word)
{
    bool is_negative = word.data[0] == '-';
    read_number(slice_after(word, is_negative), (uint64_t)INT32_MAX + is_negative);
}

static void check_keys(struct slice keys)
{
    do
        CHECK(take_word(&keys).size <= KEY_MAX);
    while (keys.size > 0);
}

static void check_flags(struct slice flags, size_t words)
{
    while (flags.size > 0) {
        struct slice flag = take_word(&flags);
        CHECK(isalpha((unsigned char)flag.data[0]) && flag.data[0] != 'q');
        CHECK(flag.size <= 32);
        words++;
    }
    CHECK(words <= META_WORDS_MAX);
}

static struct slice take_rest(struct slice *line)
{
    struct slice rest = *line;
    line->size = 0;
    return rest;
}

static void read_arguments(struct model_request *request, struct slice line)
{
    const char *grammar = request->verb->grammar;
    for (const char *letter = grammar; *letter && (*letter != '?' || line.size > 0); letter++) {
        switch (*letter) {
        case 'k':
        case 'K':
            request->keys = *letter == 'k' ? take_word(&line) : take_rest(&line);
            check_keys(request->keys);
            break;
        case 'f':
            read_number(take_word(&line), UINT32_MAX);
            break;
        case 't':
            check_lifetime(take_word(&line));
            break;
        case 'l':
            request->value.size = read_number(take_word(&line), INT32_MAX - 2);
            break;
        case 'n':
        case '0':
            read_number(take_word(&line), *letter == 'n' ? UINT64_MAX : 0);
            break;
        case '*':
            request->flags = take_rest(&line);
            check_flags(request->flags, strlen(grammar));
            break;
        }
    }
    CHECK(line.size == 0);
}

static const struct model_verb *find_verb(struct slice name)
{
    size_t i = 0;
    while (i < COUNT_OF(model_verbs) && !slice_equal(name, slice_of(model_verbs[i].name)))
        i++;
    CHECK(i < COUNT_OF(model_verbs));
    return &model_verbs[i];
}

bool model_read(struct model_request *request, struct slice input)
{
    const char *feed = memchr(input.data, '\n', input.size);
    if (!feed)
        return false;
    CHECK(feed > input.data && feed[-1] == '\r');
    struct slice line = slice_between(input.data, feed - 1);
    CHECK(!memchr(line.data, '\0', line.size));
    CHECK(!slice_equal(line, SLICE("delete noreply")));
    *request = (struct model_request){
        .keys = SLICE(""), .flags = SLICE(""), .value = {feed + 1, 0}, .size = line.size + 2};
    request->verb = find_verb(take_word(&line));
    CHECK(request->size <= LINE_MAX_USUAL || model_is(request, "get") || model_is(request, "gets"));
    read_arguments(request, line);
    if (!strchr(request->verb->grammar, 'l'))
        return true;
    request->size += request->value.size + 2;
    if (input.size < request->size)
        return false;
    CHECK(memcmp(input.data + request->size - 2, "\r\n", 2) == 0);
    return true;
}

/* Answering */

static uint64_t hash(struct slice bytes, uint64_t seed)
{
    return XXH64(bytes.data, bytes.size, seed);
}

static enum model_outcome outcome_for(struct slice key)
{
    uint64_t eighth = hash(key, 0) % 8;
    return eighth < 5 ? MODEL_HIT : eighth < 7 ? MODEL_MISS : MODEL_ERROR;
}

static size_t size_for(struct slice key)
{
    if (key.data[0] == MODEL_HUGE)
        return VALUE_HUGE;
    return key.data[0] == 'L' ? VALUE_LARGE : hash(key, 1) % 300;
}

/* A value names its key, and looks like replies. */
void model_add_value(struct bytes *output, struct slice key)
{
    size_t end = output->size + size_for(key);
    size_t start = output->size;
    bytes_add(output, key);
    bytes_add(output, SLICE("\r\nEND\r\nHD O1 c1\r\n"));
    while (output->size < end) {
        struct slice so_far = exact_new(slice_after(bytes_all(output), start));
        bytes_add(output, so_far);
        exact_free(so_far);
    }
    output->size = end;
}

static void add_word(struct bytes *output, const char *start, uint64_t number)
{
    bytes_add(output, slice_of(start));
    bytes_add_number(output, number);
}

static void add_line(struct bytes *output, struct slice line)
{
    bytes_add(output, line);
    bytes_add(output, SLICE("\r\n"));
}

static enum model_outcome answer_get(const struct model_request *request, uint64_t cas,
                                     struct bytes *output)
{
    bool is_hit = false;
    for (struct slice keys = request->keys; keys.size > 0;) {
        struct slice key = take_word(&keys);
        is_hit = outcome_for(key) == MODEL_HIT;
        if (!is_hit)
            continue;
        struct bytes value = {0};
        model_add_value(&value, key);
        bytes_add(output, SLICE("VALUE "));
        bytes_add(output, key);
        add_word(output, " ", (uint32_t)hash(key, 2));
        add_word(output, " ", value.size);
        if (model_is(request, "gets") || model_is(request, "gats"))
            add_word(output, " ", cas);
        add_line(output, SLICE(""));
        add_line(output, bytes_all(&value));
        bytes_fini(&value);
    }
    add_line(output, SLICE("END"));
    return is_hit ? MODEL_HIT : MODEL_MISS;
}

static bool has_flag(const struct model_request *request, char letter)
{
    for (struct slice flags = request->flags; flags.size > 0;) {
        if (take_word(&flags).data[0] == letter)
            return true;
    }
    return false;
}

static void add_flags(const struct model_request *request, bool is_hit, uint64_t cas,
                      struct bytes *output)
{
    for (struct slice flags = request->flags; flags.size > 0;) {
        struct slice flag = take_word(&flags);
        if (flag.data[0] == 'O') {
            bytes_add(output, SLICE(" "));
            bytes_add(output, flag);
        } else if (flag.data[0] == 'k') {
            bytes_add(output, SLICE(" k"));
            bytes_add(output, request->keys);
            bytes_add(output, has_flag(request, 'b') ? SLICE(" b") : SLICE(""));
        } else if (flag.data[0] == 'c' && is_hit) {
            add_word(output, " c", cas);
        } else if (flag.data[0] == 'f' && is_hit) {
            add_word(output, " f", (uint32_t)hash(request->keys, 2));
        } else if (flag.data[0] == 's' && is_hit && model_is(request, "mg")) {
            add_word(output, " s", size_for(request->keys));
        } else if (flag.data[0] == 't' && is_hit && model_is(request, "mg")) {
            bytes_add(output, SLICE(" t-1"));
        }
    }
    add_line(output, SLICE(""));
}

static void answer_with_value(const struct model_request *request, uint64_t cas,
                              struct bytes *output)
{
    struct bytes value = {0};
    if (model_is(request, "ma"))
        bytes_add_number(&value, hash(request->keys, 3));
    else
        model_add_value(&value, request->keys);
    add_word(output, "VA ", value.size);
    add_flags(request, true, cas, output);
    add_line(output, bytes_all(&value));
    bytes_fini(&value);
}

enum model_outcome model_answer(const struct model_request *request, uint64_t cas,
                                struct bytes *output)
{
    const struct model_verb *verb = request->verb;
    if (!verb->hit)
        return answer_get(request, cas, output);
    enum model_outcome outcome = verb->miss ? outcome_for(request->keys) : MODEL_HIT;
    bool is_hit = outcome == MODEL_HIT;
    if (outcome == MODEL_ERROR) {
        add_line(output, SLICE("SERVER_ERROR out of memory"));
    } else if (is_hit && (model_is(request, "mg") || model_is(request, "ma")) &&
               has_flag(request, 'v')) {
        answer_with_value(request, cas, output);
    } else if (is_hit && model_is(request, "me")) {
        bytes_add(output, SLICE("ME "));
        bytes_add(output, request->keys);
        add_word(output, " exp=-1 la=1 cas=", cas);
        add_line(output, SLICE(" fetch=no cls=1 size=63"));
    } else {
        bytes_add(output, slice_of(is_hit ? verb->hit : verb->miss));
        add_flags(request, is_hit, cas, output);
    }
    return outcome;
}

uint64_t model_digest(const struct model_request *request)
{
    uint64_t seed = hash(request->value, hash(slice_of(request->verb->name), 0));
    uint64_t sum = model_is(request, "flush_all") ? seed : 0;
    for (struct slice keys = request->keys; keys.size > 0;)
        sum += hash(take_word(&keys), seed);
    return sum;
}
