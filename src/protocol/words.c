#include "protocol/words.h"

#include "protocol/request.h"

bool word_is_key(struct slice word)
{
    return word.size > 0 && word.size <= KEY_SIZE_MAX && !memchr(word.data, '\0', word.size);
}

bool word_to_number(struct slice word, uint64_t max, uint64_t *number)
{
    if (word.size > 0 && word.data[0] == '+')
        word = slice_after(word, 1);
    return slice_to_number(word, max, number);
}

bool word_to_lifetime(struct slice word, int32_t *lifetime)
{
    uint64_t magnitude = 0;
    bool negative = word.size > 0 && word.data[0] == '-';
    if (negative ? !slice_to_number(slice_after(word, 1), (uint64_t)INT32_MAX + 1, &magnitude)
                 : !word_to_number(word, INT32_MAX, &magnitude))
        return false;
    *lifetime = (int32_t)(negative ? -(int64_t)magnitude : (int64_t)magnitude);
    return true;
}

bool word_is_stats_group(struct slice word)
{
    static const char *const groups[] = {"", "conns", "items", "settings", "sizes", "slabs"};
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        if (slice_equal(word, slice_of(groups[i])))
            return true;
    }
    return false;
}
