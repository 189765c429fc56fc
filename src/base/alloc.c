#include "base/alloc.h"

#include <stdarg.h>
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

char *must_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return must(length < 0 ? NULL : text);
}
