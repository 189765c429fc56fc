/* Judges a status: what is wrong, and what `mcring wait` has to wait for. Both are sentences for
 * people, which hold users' bytes as they are. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct config_pool;
struct status;

struct sentences {
    char **all;
    size_t count;
};

/* What a problem is about. Any field may be NULL. */
struct subject {
    const char *part; /* of the status page */
    const struct config_pool *pool;
    const char *address;
};

struct findings {
    struct subject subject; /* of the sentences that are added next */
    struct sentences problems;
    struct subject *subjects; /* one for each problem */
    /* Figures that keep changing go last, in parentheses. `mcring wait` prints a sentence at once
     * only if the part before them is new. */
    struct sentences unfinished;
    bool is_file_rejected; /* so waiting will not help */
};

/* The lists that a sentence goes to. */
enum {
    PROBLEM = 1,
    UNFINISHED = 2,
    BOTH = PROBLEM | UNFINISHED,
};

/* Reads the configuration file. */
void findings_init(struct findings *findings, const struct status *status);
void findings_fini(struct findings *findings);
void findings_add(struct findings *findings, unsigned lists, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
