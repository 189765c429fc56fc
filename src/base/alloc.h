/* Allocation that logs "out of memory" and exits if it fails. Memory whose size a peer chooses,
 * such as a large value's or a ring's, does not come from here: its callers handle NULL. Any
 * thread. */
#pragma once

#include <stdarg.h>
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

/* Makes libevent, jansson and OpenSSL exit too. Call it before any of them is used. */
void alloc_govern_libraries(void);
