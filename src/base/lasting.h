/* Times a condition that is looked at again and again. Any thread. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* Whether it has held for that long. `*since` is 0 while it does not hold. */
static inline bool has_lasted(int64_t *since, bool holds, int64_t time)
{
    if (!holds || *since == 0)
        *since = holds ? clock_now() : 0;
    return holds && clock_now() - *since >= time;
}
