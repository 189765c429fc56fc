/* Makes any bytes safe to show: one that cannot be shown becomes \xNN. Any thread. */
#pragma once

#include "base/slice.h"

/* The most that escape_next writes: a character of UTF-8, or \xNN. */
#define ESCAPE_SIZE_MAX 4

/* Each also escapes what those before it do. */
enum escape {
    ESCAPE_INVALID,     /* what is not UTF-8: for a format whose writer escapes the rest */
    ESCAPE_CONTROLS,    /* ASCII's control characters: for a line of the log, or a message */
    ESCAPE_UNPRINTABLE, /* all control, format and unassigned characters: for a table, or XML */
    ESCAPE_AMBIGUOUS,   /* the space and the backslash, so that no two keys look alike */
};

/* Takes a character or a byte off `rest`, which has one, and returns the end of what it wrote at
 * `to`. Allocates nothing. */
char *escape_next(char *to, struct slice *rest, enum escape level);
/* The caller frees it. */
char *escape_text(struct slice bytes, enum escape level);
