#include "protocol/request_parse.h"

#include "protocol/meta_parse.h"
#include "protocol/words.h"

#define ERROR_EXPTIME "CLIENT_ERROR invalid exptime argument\r\n"
#define ERROR_DELTA "CLIENT_ERROR invalid numeric delta argument\r\n"
#define ERROR_DELETE "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n"
#define ERROR_CHUNK "CLIENT_ERROR bad data chunk\r\n"
#define ERROR_LINE "CLIENT_ERROR line too long\r\n"

/* Past this, memcached takes a length for a malformed number. */
#define LENGTH_MAX (INT32_MAX - 2)
#define NO_LENGTH UINT64_MAX

/* One more than any classic command takes, so that a surplus shows. */
#define WORDS_MAX 7

/* A line after its verb. Each reader below fills the request from one, and returns NULL or an
 * error. */
struct line {
    struct slice rest;
    struct slice words[WORDS_MAX];
    size_t count;
    uint64_t length; /* of the value that follows, if the line says so clearly */
};

/* Returns false unless there are from `least` to `most` words. */
static bool split(struct request *request, struct line *line, size_t least, size_t most)
{
    for (line->count = 0; line->count < WORDS_MAX; line->count++) {
        line->words[line->count] = slice_next_word(&line->rest);
        if (line->words[line->count].size == 0)
            break;
    }
    if (line->count < least || line->count > most)
        return false;
    request->noreply =
        line->count > 0 && slice_equal(line->words[line->count - 1], SLICE("noreply"));
    return true;
}

static const char *read_key(struct request *request, struct slice word)
{
    request->key = word;
    return word_is_key(word) ? NULL : ERROR_FORMAT;
}

/* Looks for a space in every stretch that would otherwise hold too long a key. */
static bool keys_are_valid(struct slice keys)
{
    if (memchr(keys.data, '\0', keys.size))
        return false;
    while (keys.size > KEY_SIZE_MAX) {
        const char *space = memrchr(keys.data, ' ', KEY_SIZE_MAX + 1);
        if (!space)
            return false;
        keys = slice_between(space + 1, keys.data + keys.size);
    }
    return true;
}

static const char *read_keys(struct request *request, struct line *line)
{
    struct slice keys = line->rest;
    while (keys.size > 0 && keys.data[keys.size - 1] == ' ')
        keys.size--;
    if (keys.size == 0)
        return ERROR_UNKNOWN;
    if (request->verb->touches && !word_to_lifetime(slice_next_word(&keys), &request->exptime))
        return ERROR_EXPTIME;
    if (keys.size == 0)
        return "END\r\n";
    while (keys.data[0] == ' ')
        keys = slice_after(keys, 1);
    request->key = keys;
    return keys_are_valid(keys) ? NULL : ERROR_FORMAT;
}

static const char *read_store(struct request *request, struct line *line)
{
    bool is_cas = request->verb->id == VERB_CAS;
    bool fits = split(request, line, 4 + is_cas, 5 + is_cas);
    bool has_length = line->count >= 4 && word_to_number(line->words[3], LENGTH_MAX, &line->length);
    if (!fits)
        return ERROR_UNKNOWN;
    uint64_t flags = 0;
    if (!has_length || !word_to_number(line->words[1], UINT32_MAX, &flags) ||
        !word_to_lifetime(line->words[2], &request->exptime) ||
        (is_cas && !word_to_number(line->words[4], UINT64_MAX, &request->number)))
        return ERROR_FORMAT;
    request->client_flags = (uint32_t)flags;
    return read_key(request, line->words[0]);
}

static const char *read_delta(struct request *request, struct line *line)
{
    if (!split(request, line, 2, 3))
        return ERROR_UNKNOWN;
    if (read_key(request, line->words[0]))
        return ERROR_FORMAT;
    return word_to_number(line->words[1], UINT64_MAX, &request->number) ? NULL : ERROR_DELTA;
}

static const char *read_touch(struct request *request, struct line *line)
{
    if (!split(request, line, 2, 3))
        return ERROR_UNKNOWN;
    if (read_key(request, line->words[0]))
        return ERROR_FORMAT;
    return word_to_lifetime(line->words[1], &request->exptime) ? NULL : ERROR_EXPTIME;
}

static const char *read_delete(struct request *request, struct line *line)
{
    if (!split(request, line, 1, 3))
        return ERROR_UNKNOWN;
    if (line->count == 1)
        request->noreply = false; /* It is the key. */
    size_t holds = line->count - 1 - request->noreply;
    if (holds > 1 || (holds == 1 && !slice_equal(line->words[1], SLICE("0"))))
        return ERROR_DELETE;
    return read_key(request, line->words[0]);
}

static const char *read_meta(struct request *request, struct line *line)
{
    request->key = slice_next_word(&line->rest);
    if (request->key.size == 0)
        return ERROR_UNKNOWN;
    if (request->verb->sends_value &&
        !word_to_number(slice_next_word(&line->rest), LENGTH_MAX, &line->length))
        return ERROR_FORMAT;
    return word_is_key(request->key) ? meta_parse_flags(request, line->rest) : ERROR_FORMAT;
}

static const char *read_debug(struct request *request, struct line *line)
{
    if (read_key(request, slice_next_word(&line->rest)))
        return ERROR_FORMAT;
    if (slice_equal(slice_next_word(&line->rest), SLICE("b")) && !meta_decode_key(request))
        return ERROR_FORMAT;
    return NULL;
}

static const char *read_flush(struct request *request, struct line *line)
{
    if (!split(request, line, 0, 2))
        return ERROR_UNKNOWN;
    if (line->count > request->noreply && !word_to_lifetime(line->words[0], &request->exptime))
        return ERROR_EXPTIME;
    return NULL;
}

static const char *read_verbosity(struct request *request, struct line *line)
{
    if (!split(request, line, 1, 2))
        return ERROR_UNKNOWN;
    return word_to_number(line->words[0], UINT32_MAX, &request->number) ? NULL : ERROR_FORMAT;
}

static const char *read_stats(struct request *request, struct line *line)
{
    request->key = slice_next_word(&line->rest);
    return split(request, line, 0, 0) && word_is_stats_group(request->key) ? NULL : ERROR_UNKNOWN;
}

static const char *read_config(struct request *request, struct line *line)
{
    bool is_known = slice_equal(slice_next_word(&line->rest), SLICE("get")) &&
                    slice_equal(slice_next_word(&line->rest), SLICE("cluster"));
    return is_known && split(request, line, 0, 0) ? NULL : ERROR_UNKNOWN;
}

static const char *(*const readers[])(struct request *, struct line *) = {
    [SYNTAX_KEYS] = read_keys,           [SYNTAX_STORE] = read_store,   [SYNTAX_DELTA] = read_delta,
    [SYNTAX_TOUCH] = read_touch,         [SYNTAX_DELETE] = read_delete, [SYNTAX_META] = read_meta,
    [SYNTAX_DEBUG] = read_debug,         [SYNTAX_FLUSH] = read_flush,   [SYNTAX_STATS] = read_stats,
    [SYNTAX_VERBOSITY] = read_verbosity, [SYNTAX_CONFIG] = read_config, [SYNTAX_IGNORED] = NULL,
};

/* `line` may be unfinished. */
static bool is_too_long(struct slice line, const struct request_limits *limits)
{
    if (line.size > limits->line)
        return true;
    if (line.size <= REQUEST_LINE_MAX)
        return false;
    line.size = REQUEST_LINE_MAX;
    const struct verb *verb = verb_find(slice_next_word(&line));
    return !verb || verb->syntax != SYNTAX_KEYS;
}

/* memcached hangs up on HTTP, so that a web page cannot have a browser send it commands. */
static struct parse refuse_unknown(struct slice rest, size_t line_size)
{
    struct slice last = {0};
    for (struct slice word = slice_next_word(&rest); word.size > 0; word = slice_next_word(&rest))
        last = word;
    if (slice_starts_with(last, SLICE("HTTP/")))
        return (struct parse){PARSE_FATAL, line_size, NULL};
    return (struct parse){PARSE_REFUSED, line_size, ERROR_UNKNOWN};
}

static struct parse read_value(struct request *request, struct slice input, size_t line_size,
                               size_t length)
{
    size_t size = line_size + length + 2;
    if (input.size < size)
        return (struct parse){PARSE_INCOMPLETE, size, NULL};
    if (input.data[size - 2] != '\r' || input.data[size - 1] != '\n')
        return (struct parse){PARSE_REFUSED, size, ERROR_CHUNK};
    request->value = (struct slice){input.data + line_size, length};
    return (struct parse){PARSE_READY, size, NULL};
}

struct parse request_parse(struct request *request, struct slice input, size_t searched,
                           const struct request_limits *limits)
{
    request_init(request, NULL, SLICE(""));
    const char *feed = memchr(input.data + searched, '\n', input.size - searched);
    struct line line;
    line.length = NO_LENGTH;
    line.rest = feed ? slice_between(input.data, feed) : input;
    if (is_too_long(line.rest, limits))
        return (struct parse){PARSE_FATAL, input.size, ERROR_LINE};
    if (!feed)
        return (struct parse){PARSE_INCOMPLETE, 0, NULL};

    size_t line_size = line.rest.size + 1;
    if (line.rest.size > 0 && feed[-1] == '\r')
        line.rest.size--;
    request->verb = verb_find(slice_next_word(&line.rest));
    if (!request->verb)
        return refuse_unknown(line.rest, line_size);

    enum syntax syntax = request->verb->syntax;
    const char *error = readers[syntax] ? readers[syntax](request, &line) : NULL;
    if (line.length == NO_LENGTH)
        return (struct parse){error ? PARSE_REFUSED : PARSE_READY, line_size, error};
    /* A refused value is skipped, where memcached would sometimes run it as commands. */
    if (error)
        return (struct parse){PARSE_REFUSED, line_size + line.length + 2, error};
    if (line.length > limits->value)
        return (struct parse){PARSE_TOO_LARGE, line_size + line.length + 2, ERROR_TOO_LARGE};
    return read_value(request, input, line_size, line.length);
}
