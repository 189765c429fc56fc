/* What a memcached last said of its own memory, in reply to `stats`. The control thread writes it,
 * and any thread may read it. */
#pragma once

#include <stdbool.h>

#include "base/counter.h"

struct reply;

enum usage_figure {
    USAGE_ITEMS,
    USAGE_BYTES,
    USAGE_LIMIT,
    /* From here on, they only grow while the server runs. */
    USAGE_FIRST_TOTAL,
    USAGE_STORED = USAGE_FIRST_TOTAL,
    USAGE_EVICTIONS,
    USAGE_RECLAIMED,
    USAGE_EXPIRED_UNFETCHED,
    USAGE_EVICTED_UNFETCHED,
    USAGE_COUNT,
};

/* As memcached has them. */
extern const char *const usage_names[USAGE_COUNT];

struct usage {
    counter figures[USAGE_COUNT];
};

void usage_read(struct usage *usage, const struct reply *stats);

static inline bool usage_is_known(const struct usage *usage)
{
    return counter_read(&usage->figures[USAGE_LIMIT]) > 0;
}
