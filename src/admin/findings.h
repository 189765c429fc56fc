/* Judges a status: what is wrong, and what `mcring wait` has to wait for. Both are sentences for
 * people, which hold users' bytes as they are. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct status;

struct sentences {
    char **all;
    size_t count;
};

struct findings {
    struct sentences problems;
    /* Figures that keep changing go last, in parentheses. `mcring wait` prints a sentence at once
     * only if the part before them is new. */
    struct sentences unfinished;
    bool is_file_rejected; /* so waiting will not help */
};

/* The lists that a sentence goes to. */
enum {
    PROBLEM = 1,
    UNFINISHED = 2,
};

/* Reads the configuration file. */
void findings_init(struct findings *findings, const struct status *status);
void findings_fini(struct findings *findings);
void findings_add(struct findings *findings, unsigned lists, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
