/* Some editors start a UTF-8 file with a mark that is no part of its text. Any thread. */
#pragma once

#include "base/slice.h"

static inline struct slice without_byte_order_mark(struct slice text)
{
    const struct slice mark = SLICE("\xef\xbb\xbf");
    return slice_starts_with(text, mark) ? slice_after(text, mark.size) : text;
}
