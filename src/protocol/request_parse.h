/* Reads a client's text requests. Whatever it accepts draws exactly one reply from a server once
 * request_write has printed it. Refusals use the words of memcached 1.6.18. Any thread. */
#pragma once

#include <stddef.h>

#include "protocol/request.h"

/* The longest line of a command other than get, gets, gat and gats. */
#define REQUEST_LINE_MAX 16384

struct request_limits {
    size_t value;
    size_t line;
};

enum parse_status {
    PARSE_INCOMPLETE,
    PARSE_READY,
    /* Answer with the error, unless the request says noreply, and go on. */
    PARSE_REFUSED,
    /* The same, for a value past the limit. The request lacks only the value. */
    PARSE_TOO_LARGE,
    /* Answer with the error, if there is one, and close: the next request cannot be found. */
    PARSE_FATAL,
};

struct parse {
    enum parse_status status;
    /* How much input belongs to the request, which after a refusal may be more than has arrived.
     * While incomplete: how much it will need, or 0 until its line has ended. */
    size_t size;
    const char *error; /* a whole static line */
};

/* The first `searched` bytes of `input` are known to hold no line feed. */
struct parse request_parse(struct request *request, struct slice input, size_t searched,
                           const struct request_limits *limits);
