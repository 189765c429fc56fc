/* The rendezvous hashing of pymemcache's HashClient: the server with the highest MurmurHash3 of
 * `<label>-<key>` wins. libhashkit's MurmurHash3 takes no seed, so this file has its own. Every
 * server must be scored for every key, so it hashes each label once, ahead of time, and scrambles
 * the key's words once for all servers. */
#include <endian.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "placement/scheme.h"

#define WORD 4
/* A key as Python prints it: `b`, two quotes, and at most `\xff` for each byte. */
#define TEXT_MAX (3 + 4 * PLACEMENT_TEXT_MAX)

enum key_type {
    KEY_STR,
    KEY_BYTES,
};

static const char *key_type_name(size_t index)
{
    static const char *const names[] = {[KEY_STR] = "str", [KEY_BYTES] = "bytes"};
    return index < COUNT_OF(names) ? names[index] : NULL;
}

/* The text that pymemcache hashes */

/* The low byte of each code point. */
static char *put_narrowed(char *to, struct slice text)
{
    while (text.size > 0)
        *to++ = (char)hash_next_code_point(&text);
    return to;
}

/* Python's printed form of `bytes`. */
static char *put_printed(char *to, struct slice key)
{
    bool prefers_double = memchr(key.data, '\'', key.size) && !memchr(key.data, '"', key.size);
    char quote = prefers_double ? '"' : '\'';
    *to++ = 'b';
    *to++ = quote;
    for (size_t i = 0; i < key.size; i++) {
        unsigned char byte = (unsigned char)key.data[i];
        if (byte < ' ' || byte >= 0x7f) {
            to = put_slice(to, SLICE("\\x"));
            *to++ = "0123456789abcdef"[byte >> 4];
            *to++ = "0123456789abcdef"[byte & 0xf];
            continue;
        }
        if (key.data[i] == quote || byte == '\\')
            *to++ = '\\';
        *to++ = key.data[i];
    }
    *to++ = quote;
    return to;
}

/* MurmurHash3, x86_32, in two parts */

/* The state after `<label>-`. */
struct opening {
    uint32_t hash;
    uint32_t tail; /* the bytes of an unfinished word */
    uint32_t size;
};

/* A key cut into words, as it falls after a tail of one size. */
struct ending {
    uint32_t first;                      /* the first word, with zeros in place of the tail */
    uint32_t words[TEXT_MAX / WORD + 2]; /* scrambled; the last is unfinished, or empty */
    size_t whole_words;
};

static uint32_t word_at(const char *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return le32toh(word);
}

static uint32_t scramble(uint32_t word)
{
    word *= 0xcc9e2d51U;
    return (word << 15 | word >> 17) * 0x1b873593U;
}

static uint32_t absorb(uint32_t hash, uint32_t scrambled)
{
    hash ^= scrambled;
    return (hash << 13 | hash >> 19) * 5 + 0xe6546b64U;
}

static struct opening open_with(const char *label)
{
    char *text = must_calloc(strlen(label) + 1 + WORD, 1);
    char *end = put_slice(put_narrowed(text, slice_of(label)), SLICE("-"));
    struct opening opening = {.size = (uint32_t)(end - text)};
    const char *at = text;
    for (; end - at >= WORD; at += WORD)
        opening.hash = absorb(opening.hash, scramble(word_at(at)));
    opening.tail = word_at(at);
    free(text);
    return opening;
}

/* `key` has a word of zeros on each side. */
static void end_with(struct ending *ending, struct slice key, size_t tail_size)
{
    const char *start = key.data - tail_size;
    ending->first = word_at(start);
    ending->whole_words = (tail_size + key.size) / WORD;
    for (size_t i = 1; i <= ending->whole_words; i++)
        ending->words[i] = scramble(word_at(start + i * WORD));
}

static uint32_t score(const struct opening *opening, const struct ending *ending, size_t key_size)
{
    uint32_t hash = opening->hash;
    uint32_t word = scramble(opening->tail | ending->first);
    for (size_t i = 1; i <= ending->whole_words; i++) {
        hash = absorb(hash, word);
        word = ending->words[i];
    }
    hash ^= word ^ (opening->size + (uint32_t)key_size);
    hash = (hash ^ hash >> 16) * 0x85ebca6bU;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
    return hash ^ hash >> 16;
}

/* The scheme */

static void *open_labels(const struct scheme_pool *pool)
{
    struct opening *openings = must_calloc(pool->server_count, sizeof *openings);
    for (size_t i = 0; i < pool->server_count; i++)
        openings[i] = open_with(pool->servers[i].label);
    return openings;
}

static unsigned choose_highest_score(const struct scheme_pool *pool, struct slice key)
{
    if (key.size > PLACEMENT_TEXT_MAX)
        key.size = PLACEMENT_TEXT_MAX;
    char padded[WORD + TEXT_MAX + WORD] = {0};
    char *start = padded + WORD;
    bool is_bytes = pool->options->numbers[PLACEMENT_KEY_TYPE] == KEY_BYTES;
    key = slice_between(start, is_bytes ? put_printed(start, key) : put_narrowed(start, key));
    struct ending endings[WORD];
    for (size_t tail_size = 0; tail_size < WORD; tail_size++)
        end_with(&endings[tail_size], key, tail_size);

    const struct opening *openings = pool->prepared;
    size_t best = 0;
    uint32_t best_score = 0;
    for (size_t i = 0; i < pool->server_count; i++) {
        uint32_t own = score(&openings[i], &endings[openings[i].size % WORD], key.size);
        if (own >= best_score) { /* a tie goes to the label that sorts last */
            best = i;
            best_score = own;
        }
    }
    return pool->servers[best].index;
}

const struct placement_scheme scheme_pymemcache_rendezvous = {
    .name = "pymemcache-rendezvous",
    .options = {SCHEME_OPTION_CHOICE(PLACEMENT_KEY_TYPE, "key_type", key_type_name, "bytes")},
    .label = scheme_full_label,
    .order = scheme_lower_label_first,
    .prepare = open_labels,
    .choose = choose_highest_score,
};
