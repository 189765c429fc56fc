/* Collects the problems of one file, and hands them over in file order. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct config_notes;

struct position {
    const char *origin; /* the file, or an option or variable that stands for a part of it */
    unsigned line;      /* from 1; 0 where the origin has no lines */
    unsigned column;
};

/* Starts zeroed. */
struct report {
    struct report_entry *entries;
    size_t count;
    bool failed;
};

/* The conversion for a user's text in a message, which must stay a readable line. */
#define QUOTED "'%.120s'"

/* The text is "problem; remedy". */
void report_error(struct report *report, struct position position, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void report_warning(struct report *report, struct position position, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Moves everything to `notes`, which leaves nothing to free. */
void report_finish(struct report *report, struct config_notes *notes);
