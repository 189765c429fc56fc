/* Reads a server's replies, one line or one value at a time. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/slice.h"

/* memcached builds a reply's line in a buffer of 1 KB. */
#define REPLY_LINE_MAX 2048

enum reply_kind {
    REPLY_VALUE,
    REPLY_END,
    REPLY_STORED,
    REPLY_VA,
    REPLY_HD,
    REPLY_EN,
    REPLY_NOT_STORED,
    REPLY_EXISTS,
    REPLY_NOT_FOUND,
    REPLY_DELETED,
    REPLY_TOUCHED,
    REPLY_NS,
    REPLY_EX,
    REPLY_NF,
    REPLY_ME,
    REPLY_OK,
    REPLY_VERSION,
    REPLY_STATS, /* every STAT line, and the END */
    REPLY_ERROR, /* the bare word: the server does not know the command */
    REPLY_CLIENT_ERROR,
    REPLY_SERVER_ERROR,
    REPLY_NUMBER,
};

#define REPLY_BIT(kind) (1U << (kind))
#define REPLY_ERRORS                                                                               \
    (REPLY_BIT(REPLY_ERROR) | REPLY_BIT(REPLY_CLIENT_ERROR) | REPLY_BIT(REPLY_SERVER_ERROR))

/* Its slices are borrowed from the input. */
struct reply {
    enum reply_kind kind;
    struct slice bytes;  /* all of it, to the last line feed */
    size_t line_size;    /* with its CRLF */
    struct slice tag;    /* see reply_find_tag */
    struct slice key;    /* of a VALUE */
    size_t value_size;   /* of a VALUE or VA */
    uint64_t cas_offset; /* of the server that sent it; see cas.h */
};

extern const struct reply reply_ok;
extern const struct reply reply_unsupported;

/* Empty unless it is a VALUE or a VA. */
static inline struct slice reply_value(const struct reply *reply)
{
    return reply->value_size == 0
               ? SLICE("")
               : (struct slice){reply->bytes.data + reply->line_size, reply->value_size};
}

/* The copy borrows only from `room`, which is as large as its `bytes`. */
void reply_copy(struct reply *copy, char *room, const struct reply *reply);

static inline bool reply_is_error(const struct reply *reply)
{
    return REPLY_ERRORS & REPLY_BIT(reply->kind);
}

enum reply_status {
    REPLY_READY,
    REPLY_NEEDS_LINE,
    /* The fields are set, and `bytes` reaches past the input to where the reply will end. */
    REPLY_NEEDS_VALUE,
    REPLY_MALFORMED,
};

/* `binary_key` is the decoded key of the request being answered if that was sent in base64, and
 * otherwise empty. Some servers echo such a key raw, line feeds and all. */
enum reply_status reply_parse(struct reply *reply, struct slice input, struct slice binary_key);

/* A quicker way for the commonest reply: true if the input starts with a whole VALUE for `key`, and
 * then `reply` is as reply_parse would make it. The key has no space or line feed. */
bool reply_parse_hit(struct reply *reply, struct slice input, struct slice key);

/* Looks in a meta reply for the opaque `tag`. Sets `reply->tag` to that flag and the space before
 * it. */
bool reply_find_tag(struct reply *reply, unsigned tag);

/* What follows `letter` in a flag of a meta reply. Its data is NULL if there is no such flag. */
struct slice reply_flag(const struct reply *reply, char letter);
/* The client's flags in a VALUE, or in a meta reply to `f`. */
uint32_t reply_client_flags(const struct reply *reply);
/* The digits of the CAS number, in any kind of reply. Empty if it has none. */
struct slice reply_cas_digits(const struct reply *reply);
/* That number as clients see it, or 0. */
uint64_t reply_cas(const struct reply *reply);

/* A number that tells a server's process from any other, or 0 unless its `stats` say. */
uint64_t reply_identity(const struct reply *reply);
/* Its STAT lines, if it has any. */
static inline struct slice reply_stats(const struct reply *reply)
{
    return reply->kind == REPLY_STATS ? reply->bytes : SLICE("");
}
/* Takes lines off `rest`, up to the next whose value is a number. False if there is none. */
bool reply_next_stat(struct slice *rest, struct slice *name, uint64_t *value);
/* Returns false, and leaves `value` alone, if that is not a number among the stats. */
bool reply_stat(const struct reply *reply, const char *name, uint64_t *value);
