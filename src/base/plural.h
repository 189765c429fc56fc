/* For messages that count things. Any thread. */
#pragma once

#include <stdint.h>

/* The ending of a regular noun. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
