#include "base/slice.h"

#include <ctype.h>

#include "base/inlining.h"

int slice_compare(struct slice a, struct slice b)
{
    int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

struct slice slice_trim(struct slice text)
{
    while (text.size > 0 && isspace((unsigned char)text.data[0]))
        text = slice_after(text, 1);
    while (text.size > 0 && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

ALWAYS_INLINE struct slice slice_next_word(struct slice *rest)
{
    size_t start = 0;
    while (start < rest->size && rest->data[start] == ' ')
        start++;
    if (start == rest->size) {
        rest->size = 0;
        return *rest;
    }
    const char *word = rest->data + start;
    const char *end = rest->data + rest->size;
    const char *space = memchr(word, ' ', (size_t)(end - word));
    *rest = slice_between(space ? space : end, end);
    return slice_between(word, rest->data);
}

bool slice_to_number(struct slice digits, uint64_t max, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < digits.size; i++) {
        unsigned digit = (unsigned)(unsigned char)digits.data[i] - '0';
        if (digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digit, &value))
            return false;
    }
    if (digits.size == 0 || value > max)
        return false;
    *number = value;
    return true;
}

char *put_number(char *to, uint64_t number)
{
    char *end = to + 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > to; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}
