#include "base/alloc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

void *must(void *pointer)
{
    if (!pointer) {
        log_line(LOG_ERROR, "out of memory");
        _Exit(EXIT_FAILURE);
    }
    return pointer;
}

void *must_calloc(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size));
}

void *must_grow(void *array, size_t count, size_t size)
{
    char *grown = must(reallocarray(array, count + 1, size));
    memset(grown + count * size, 0, size);
    return grown;
}

char *must_vformat(const char *format, va_list arguments)
{
    char *text;
    return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *must_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    return text;
}

char *must_list(char *list, const char *item)
{
    char *longer = list ? must_format("%s, %s", list, item) : must(strdup(item));
    free(list);
    return longer;
}
