#include "base/alloc.h"

#include <event2/event.h>
#include <jansson.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

void out_of_memory(void)
{
    log_line(LOG_ERROR, "out of memory");
    _Exit(EXIT_FAILURE);
}

void *must(void *pointer)
{
    if (!pointer)
        out_of_memory();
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

/* Libraries */

static void *library_realloc(void *old, size_t size)
{
    return must(realloc(old, size ? size : 1));
}

static void *library_malloc(size_t size)
{
    return library_realloc(NULL, size);
}

static void *openssl_realloc(void *old, size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return library_realloc(old, size);
}

static void *openssl_malloc(size_t size, const char *file, int line)
{
    return openssl_realloc(NULL, size, file, line);
}

static void openssl_free(void *memory, const char *file, int line)
{
    (void)file, (void)line;
    free(memory);
}

void alloc_govern_libraries(void)
{
    event_set_mem_functions(library_malloc, library_realloc, free);
    json_set_alloc_funcs(library_malloc, free);
    CRYPTO_set_mem_functions(openssl_malloc, openssl_realloc, openssl_free);
}
