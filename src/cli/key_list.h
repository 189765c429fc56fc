/* Reads keys that people give us, one a line or one an argument. Main thread only. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/slice.h"
#include "protocol/metadump.h"

/* Far past any key, so that a longer line means a file of some other kind. */
#define KEY_LIST_LINE_MAX 4096

/* Set the first three, and zero the rest. */
struct key_list {
    FILE *stream;
    const char *name;
    bool takes_metadump; /* its lines may stand among the keys; their keys may hold any byte */
    bool failed;         /* something has been reported and left out */

    size_t line_number;
    bool after_carriage_return;
    unsigned doubts_raised;
    bool started;
    bool in_metadump;
    struct metadump_item item;
    char line[KEY_LIST_LINE_MAX];
};

/* Gives the next key, which lasts until the next call, or returns false at the end. It leaves out
 * blank lines, blanks round a key and byte order marks. A line that cannot be a key is reported on
 * standard error and skipped. Input that is no list of keys at all is reported, and ends it. */
bool key_list_next(struct key_list *list, struct slice *key);

/* NULL, or a static "problem; remedy" that says why memcached has no such key. */
const char *key_list_problem(struct slice key);
