#include "protocol/reply.h"

#include "base/inlining.h"
#include "protocol/cas.h"
#include "protocol/dialect.h"

#define STATS_SIZE_MAX (256U << 10)

const struct reply reply_ok = {.kind = REPLY_OK, .bytes = SLICE_INIT("OK\r\n"), .line_size = 4};

const struct reply reply_unsupported = {.kind = REPLY_SERVER_ERROR,
                                        .bytes = SLICE_INIT(ERROR_UNSUPPORTED),
                                        .line_size = sizeof ERROR_UNSUPPORTED - 1};

void reply_copy(struct reply *copy, char *room, const struct reply *reply)
{
    *copy = *reply;
    copy->bytes = slice_between(room, put_slice(room, reply->bytes));
    if (reply->tag.size > 0)
        copy->tag.data = room + (reply->tag.data - reply->bytes.data);
    if (reply->kind == REPLY_VALUE)
        copy->key.data = room + (reply->key.data - reply->bytes.data);
}

static const struct reply_form {
    struct slice word;
    bool stands_alone;
} forms[] = {
    [REPLY_VALUE] = {SLICE_INIT("VALUE"), false},
    [REPLY_END] = {SLICE_INIT("END"), true},
    [REPLY_STORED] = {SLICE_INIT("STORED"), true},
    [REPLY_VA] = {SLICE_INIT("VA"), false},
    [REPLY_HD] = {SLICE_INIT("HD"), false},
    [REPLY_EN] = {SLICE_INIT("EN"), false},
    [REPLY_NOT_STORED] = {SLICE_INIT("NOT_STORED"), true},
    [REPLY_EXISTS] = {SLICE_INIT("EXISTS"), true},
    [REPLY_NOT_FOUND] = {SLICE_INIT("NOT_FOUND"), true},
    [REPLY_DELETED] = {SLICE_INIT("DELETED"), true},
    [REPLY_TOUCHED] = {SLICE_INIT("TOUCHED"), true},
    [REPLY_NS] = {SLICE_INIT("NS"), false},
    [REPLY_EX] = {SLICE_INIT("EX"), false},
    [REPLY_NF] = {SLICE_INIT("NF"), false},
    [REPLY_ME] = {SLICE_INIT("ME"), false},
    [REPLY_OK] = {SLICE_INIT("OK"), true},
    [REPLY_VERSION] = {SLICE_INIT("VERSION"), false},
    [REPLY_STATS] = {SLICE_INIT("STAT"), false},
    [REPLY_ERROR] = {SLICE_INIT("ERROR"), true},
    [REPLY_CLIENT_ERROR] = {SLICE_INIT("CLIENT_ERROR"), false},
    [REPLY_SERVER_ERROR] = {SLICE_INIT("SERVER_ERROR"), false},
};

/* memcached 1.6.18 echoes the key of an item that `mg N` or an append made without encoding it.
 * Returns where such a key ends, which may be past the input, or 0 if there is none. */
static size_t end_of_raw_key(struct slice input, struct slice key)
{
    const char *feed = memchr(input.data, '\n', input.size);
    size_t line_size = feed ? (size_t)(feed - input.data) : input.size;
    size_t start = 3;
    if (!slice_starts_with(input, SLICE("ME "))) {
        const char *flag = memmem(input.data, line_size, " k", 2);
        if (!flag)
            return 0;
        start = (size_t)(flag - input.data) + 2;
    }
    struct slice echo = slice_after(input, start);
    return slice_starts_with(echo, key) || slice_starts_with(key, echo) ? start + key.size : 0;
}

/* Takes the first word off `line`, and the space after it. */
static bool read_kind(struct reply *reply, struct slice *line)
{
    if (slice_starts_with(*line, SLICE("VALUE "))) {
        reply->kind = REPLY_VALUE;
        *line = slice_after(*line, sizeof "VALUE");
        return true;
    }
    if (line->size == 0 || line->data[0] == ' ')
        return false;
    struct slice word = slice_next_word(line);
    for (size_t kind = 0; kind < COUNT_OF(forms); kind++) {
        if (word.data[0] == forms[kind].word.data[0] && slice_equal(word, forms[kind].word)) {
            reply->kind = (enum reply_kind)kind;
            if (line->size == 0)
                return true;
            *line = slice_after(*line, 1);
            return !forms[kind].stands_alone;
        }
    }
    uint64_t number = 0;
    reply->kind = REPLY_NUMBER;
    return slice_to_number(word, UINT64_MAX, &number) && slice_next_word(line).size == 0;
}

/* Takes a number that fits in 32 bits off the front of `line`, with the space after it. The line's
 * CR ends the digits at the latest. */
static inline bool take_number(struct slice *line, uint64_t *number)
{
    const char *at = line->data;
    uint64_t value = 0;
    for (; (unsigned char)(*at - '0') < 10 && value <= UINT32_MAX; at++)
        value = value * 10 + (unsigned)(*at - '0');
    size_t size = (size_t)(at - line->data);
    if (size == 0 || value > UINT32_MAX || (size < line->size && *at != ' '))
        return false;
    *line = slice_after(*line, size + (size < line->size));
    *number = value;
    return true;
}

static bool read_value_line(struct reply *reply, struct slice line)
{
    uint64_t number = 0;
    if (reply->kind == REPLY_VALUE) {
        const char *space = memchr(line.data, ' ', line.size);
        if (!space)
            return false;
        reply->key = slice_between(line.data, space);
        line = slice_after(line, reply->key.size + 1);
        if (!take_number(&line, &number))
            return false;
    }
    if (!take_number(&line, &number) || number > INT32_MAX)
        return false;
    reply->value_size = number;
    return reply->kind == REPLY_VA || line.size == 0 || slice_to_number(line, UINT64_MAX, &number);
}

static enum reply_status find_end_of_stats(struct reply *reply, struct slice input)
{
    const struct slice last = SLICE("\r\nEND\r\n");
    size_t size = input.size < STATS_SIZE_MAX ? input.size : STATS_SIZE_MAX;
    const char *end = memmem(input.data, size, last.data, last.size);
    if (!end)
        return size < STATS_SIZE_MAX ? REPLY_NEEDS_LINE : REPLY_MALFORMED;
    reply->bytes = slice_between(input.data, end + last.size);
    return REPLY_READY;
}

enum reply_status reply_parse(struct reply *reply, struct slice input, struct slice binary_key)
{
    struct slice head = {input.data, input.size < REPLY_LINE_MAX ? input.size : REPLY_LINE_MAX};
    size_t from = 0;
    if (binary_key.size > 0 && memchr(binary_key.data, '\n', binary_key.size))
        from = end_of_raw_key(head, binary_key);
    const char *feed = from < head.size ? memchr(head.data + from, '\n', head.size - from) : NULL;
    if (!feed)
        return head.size < REPLY_LINE_MAX ? REPLY_NEEDS_LINE : REPLY_MALFORMED;
    if (feed == input.data || feed[-1] != '\r')
        return REPLY_MALFORMED;

    *reply = (struct reply){.bytes = slice_between(input.data, feed + 1)};
    reply->line_size = reply->bytes.size;
    struct slice line = slice_between(input.data, feed - 1);
    if (!read_kind(reply, &line))
        return REPLY_MALFORMED;
    if (reply->kind != REPLY_VALUE && reply->kind != REPLY_VA)
        return reply->kind == REPLY_STATS ? find_end_of_stats(reply, input) : REPLY_READY;

    if (!read_value_line(reply, line))
        return REPLY_MALFORMED;
    reply->bytes.size += reply->value_size + 2;
    if (reply->bytes.size > input.size)
        return REPLY_NEEDS_VALUE;
    return memcmp(input.data + reply->bytes.size - 2, "\r\n", 2) == 0 ? REPLY_READY
                                                                      : REPLY_MALFORMED;
}

/* Reads up to nine digits, which a space must precede. Returns their end, or NULL. */
static inline const char *skim_number(const char *at, size_t *number)
{
    const char *first = at + 1;
    if (*at != ' ')
        return NULL;
    *number = 0;
    for (at = first; at < first + 9 && (unsigned char)(*at - '0') < 10; at++)
        *number = *number * 10 + (size_t)(*at - '0');
    return at > first ? at : NULL;
}

ALWAYS_INLINE bool reply_parse_hit(struct reply *reply, struct slice input, struct slice key)
{
    const struct slice word = SLICE("VALUE ");
    if (input.size < word.size + key.size + sizeof " 123456789 123456789\r" ||
        !slice_starts_with(input, word) || memcmp(input.data + word.size, key.data, key.size) != 0)
        return false;
    size_t size = 0;
    const char *at = skim_number(input.data + word.size + key.size, &size);
    at = at ? skim_number(at, &size) : NULL;
    if (!at || memcmp(at, "\r\n", 2) != 0)
        return false;
    size_t line_size = (size_t)(at - input.data) + 2;
    if (line_size + size + 2 > input.size || memcmp(at + 2 + size, "\r\n", 2) != 0)
        return false;
    *reply = (struct reply){.kind = REPLY_VALUE,
                            .bytes = {input.data, line_size + size + 2},
                            .line_size = line_size,
                            .key = {input.data + word.size, key.size},
                            .value_size = size};
    return true;
}

bool reply_find_tag(struct reply *reply, unsigned tag)
{
    char text[NUMBER_DIGITS_MAX + 2];
    struct slice wanted = slice_between(text, put_number(put_slice(text, SLICE(" O")), tag));
    const char *end = reply->bytes.data + reply->line_size - 2;
    for (const char *at = reply->bytes.data; at < end; at++) {
        if (*at == ' ' && slice_starts_with(slice_between(at, end), wanted) &&
            (at + wanted.size == end || at[wanted.size] == ' ')) {
            reply->tag = (struct slice){at, wanted.size};
            return true;
        }
    }
    return false;
}

/* What follows `start` in the first word that has it, after the first `skipped` words, which is at
 * least one. */
static inline struct slice find_word(const struct reply *reply, unsigned skipped,
                                     struct slice start)
{
    if (reply->line_size == 0)
        return (struct slice){NULL, 0};
    const char *end = reply->bytes.data + reply->line_size - 2;
    for (const char *at = reply->bytes.data; at < end; at++) {
        if (*at != ' ' || at[1] == ' ' || at + 1 == end || (skipped > 0 && --skipped > 0) ||
            !slice_starts_with(slice_between(at + 1, end), start))
            continue;
        const char *first = at += 1 + start.size;
        while (at < end && *at != ' ')
            at++;
        return slice_between(first, at);
    }
    return (struct slice){NULL, 0};
}

struct slice reply_flag(const struct reply *reply, char letter)
{
    return find_word(reply, 1, (struct slice){&letter, 1});
}

uint32_t reply_client_flags(const struct reply *reply)
{
    uint64_t flags = 0;
    if (reply->kind == REPLY_VALUE) {
        const char *start = reply->key.data + reply->key.size + 1;
        struct slice rest = slice_between(start, reply->bytes.data + reply->line_size - 2);
        take_number(&rest, &flags);
    } else {
        slice_to_number(reply_flag(reply, 'f'), UINT32_MAX, &flags);
    }
    return (uint32_t)flags;
}

struct slice reply_cas_digits(const struct reply *reply)
{
    if (reply->kind == REPLY_VALUE)
        return find_word(reply, 4, SLICE(""));
    if (reply->kind == REPLY_ME)
        return find_word(reply, 2, SLICE("cas="));
    return reply_is_error(reply) ? SLICE("") : reply_flag(reply, 'c');
}

uint64_t reply_cas(const struct reply *reply)
{
    uint64_t number = 0;
    slice_to_number(reply_cas_digits(reply), UINT64_MAX, &number);
    return cas_for_client(number, reply->cas_offset);
}

bool reply_next_stat(struct slice *rest, struct slice *name, uint64_t *value)
{
    for (const char *end; (end = memmem(rest->data, rest->size, "\r\n", 2));) {
        struct slice line = slice_between(rest->data, end);
        *rest = slice_after(*rest, line.size + 2);
        slice_next_word(&line);
        *name = slice_next_word(&line);
        if (slice_to_number(slice_next_word(&line), UINT64_MAX, value))
            return true;
    }
    return false;
}

bool reply_stat(const struct reply *reply, const char *name, uint64_t *value)
{
    struct slice rest = reply_stats(reply);
    struct slice found;
    for (uint64_t number; reply_next_stat(&rest, &found, &number);) {
        if (slice_equal(found, slice_of(name))) {
            *value = number;
            return true;
        }
    }
    return false;
}

/* memcached counts both clocks from its start, so their difference never changes. */
uint64_t reply_identity(const struct reply *reply)
{
    uint64_t pid = 0;
    uint64_t time = 0;
    uint64_t uptime = 0;
    if (!reply_stat(reply, "pid", &pid) || !reply_stat(reply, "time", &time) ||
        !reply_stat(reply, "uptime", &uptime))
        return 0;
    return pid << 32 | (uint32_t)(time - uptime);
}
