/* The keys of the items that mcring keeps on servers for itself. Any thread. */
#pragma once

#include "base/slice.h"

/* Clients' libraries refuse keys with a control character, so no application has one like this. */
#define RESERVED_PREFIX "\x01mcring:"

static inline bool key_is_reserved(struct slice key)
{
    return key.size > 0 && key.data[0] == RESERVED_PREFIX[0] &&
           slice_starts_with(key, SLICE(RESERVED_PREFIX));
}
