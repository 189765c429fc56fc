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

/* Streams into memory */

struct collector {
    char **text;
    size_t *size;
};

static ssize_t collect(void *cookie, const char *bytes, size_t count)
{
    struct collector *to = cookie;
    *to->text = must(realloc(*to->text, *to->size + count + 1));
    *(char *)mempcpy(*to->text + *to->size, bytes, count) = '\0';
    *to->size += count;
    return (ssize_t)count;
}

static int stop_collecting(void *cookie)
{
    free(cookie);
    return 0;
}

FILE *must_open_memstream(char **text, size_t *size)
{
    struct collector *collector = must(malloc(sizeof *collector));
    *collector = (struct collector){text, size};
    *text = must_calloc(1, 1);
    *size = 0;
    return must(fopencookie(collector, "w",
                            (cookie_io_functions_t){.write = collect, .close = stop_collecting}));
}

/* Libraries */

static _Thread_local bool openssl_may_fail;
static _Thread_local bool openssl_has_failed;
static _Thread_local bool libevent_insists;

static void *libevent_malloc(size_t size)
{
    return libevent_insists ? must(malloc(size)) : malloc(size);
}

static void *libevent_realloc(void *old, size_t size)
{
    return libevent_insists ? must(realloc(old, size)) : realloc(old, size);
}

static void *jansson_malloc(size_t size)
{
    return must(malloc(size));
}

static void *openssl_realloc(void *old, size_t size, const char *file, int line)
{
    (void)file, (void)line;
    if (size == 0) {
        free(old);
        return NULL;
    }
    void *memory = realloc(old, size);
    openssl_has_failed |= !memory;
    return openssl_may_fail ? memory : must(memory);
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
    event_set_mem_functions(libevent_malloc, libevent_realloc, free);
    json_set_alloc_funcs(jansson_malloc, free);
    CRYPTO_set_mem_functions(openssl_malloc, openssl_realloc, openssl_free);
}

void alloc_let_openssl_fail(void)
{
    openssl_may_fail = true;
}

bool alloc_openssl_has_failed(void)
{
    return openssl_has_failed;
}

void alloc_openssl_forget_failure(void)
{
    openssl_has_failed = false;
}

void alloc_insist_for_libevent(bool insists)
{
    libevent_insists = insists;
}
