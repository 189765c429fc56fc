/* Allocation for small objects off the data path, where there is no better answer to a failure
 * than to log it and exit. Memory that grows with traffic or with a ring's size does not come from
 * here: its callers handle NULL. Any thread. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

_Noreturn void out_of_memory(void);
/* Returns `pointer`, the result of an allocation, or exits if it is NULL. */
void *must(void *pointer) __attribute__((returns_nonnull));

/* Zeroed. A count of 0 is allowed. */
void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull));
/* Returns `array`, perhaps moved, with one zeroed element added after the first `count`. */
void *must_grow(void *array, size_t count, size_t size) __attribute__((returns_nonnull));
char *must_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
char *must_vformat(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0), returns_nonnull));
/* Takes `list`, which starts as NULL, and returns it with a comma and `item` added. */
char *must_list(char *list, const char *item) __attribute__((returns_nonnull));
/* As open_memstream, which leaves out what it has no memory for and still reports success. */
FILE *must_open_memstream(char **text, size_t *size) __attribute__((returns_nonnull));

/* Makes jansson and OpenSSL exit too. Left to themselves, they go on with a part of a document or
 * of a list of certificates. Before either, or libevent, is used. */
void alloc_govern_libraries(void);
/* Excepts this thread's calls of OpenSSL, where a failure costs only a connection. */
void alloc_let_openssl_fail(void);
/* On this thread, since it was last forgotten. */
bool alloc_openssl_has_failed(void);
void alloc_openssl_forget_failure(void);
/* Whether libevent exits too, on this thread. It starts as false. */
void alloc_insist_for_libevent(bool insists);
