/* What there is to say of single servers, turned into findings. Where many servers of a zone have
 * the same trouble, they share one sentence. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct config_pool;
struct findings;

/* What ends a sentence, in parentheses. For several servers it is the sum, or else the worst. */
struct figure {
    enum {
        FIGURE_NONE,
        FIGURE_KEYS_LEFT,
        FIGURE_PERCENT_DONE,
        FIGURE_SECONDS_LEFT,
    } kind;
    uint64_t value;
};

struct remark {
    const struct config_pool *pool;
    const char *address;
    unsigned lists; /* see findings_add */
    char *text;     /* follows "server ADDRESS ", in the singular */
    struct figure figure;
    bool is_said;
};

/* Starts zeroed. */
struct remarks {
    struct remark *all;
    size_t count;
    /* Whom the next remarks are about. */
    const struct config_pool *pool;
    const char *address;
};

/* Returns the place for its figure, which lasts until the next call. */
struct figure *remarks_add(struct remarks *remarks, unsigned lists, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Adds their sentences to `findings`, and frees them. */
void remarks_finish(struct remarks *remarks, struct findings *findings);
