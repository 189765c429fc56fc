/* A borrowed run of bytes, which need not be text or end in NUL. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct slice {
    const char *data;
    size_t size;
};

/* For static initialisers and for expressions. Both take only string literals. */
/* clang-format off */
#define SLICE_INIT(literal) {"" literal, sizeof(literal) - 1}
/* clang-format on */
#define SLICE(literal) ((struct slice)SLICE_INIT(literal))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The most digits that put_number writes. */
#define NUMBER_DIGITS_MAX 20

static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, strlen(text)};
}

static inline struct slice slice_between(const char *start, const char *end)
{
    return (struct slice){start, (size_t)(end - start)};
}

/* What follows the first `count` bytes, which must exist. */
static inline struct slice slice_after(struct slice slice, size_t count)
{
    return (struct slice){slice.data + count, slice.size - count};
}

static inline bool slice_starts_with(struct slice slice, struct slice prefix)
{
    return slice.size >= prefix.size &&
           (prefix.size == 0 || memcmp(slice.data, prefix.data, prefix.size) == 0);
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.size == b.size && slice_starts_with(a, b);
}

/* Like strcmp. */
int slice_compare(struct slice a, struct slice b);

/* Without the white space at either end. */
struct slice slice_trim(struct slice text);

/* Takes the next space-separated word off the front of `rest`. Empty when none is left. */
struct slice slice_next_word(struct slice *rest);

/* Reads plain decimal digits. False for anything else, or for a number above `max`. */
bool slice_to_number(struct slice digits, uint64_t max, uint64_t *number);

/* These write at `to`, which must have room, and return the end of what they wrote. */
static inline char *put_slice(char *to, struct slice slice)
{
    if (slice.size > 0)
        memcpy(to, slice.data, slice.size);
    return to + slice.size;
}
char *put_number(char *to, uint64_t number);
