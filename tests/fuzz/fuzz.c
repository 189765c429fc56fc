#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"

#define CUTS_DENSE 48

static const struct {
    const char *name;
    fuzz_target *run;
} targets[] = {
    {"text", fuzz_text},         {"binary", fuzz_binary},   {"replies", fuzz_replies},
    {"metadump", fuzz_metadump}, {"config", fuzz_config},   {"import", fuzz_import},
    {"exchange", fuzz_exchange}, {"etcd", fuzz_etcd},       {"cluster", fuzz_cluster},
    {"state", fuzz_state},       {"control", fuzz_control}, {"words", fuzz_words},
};

fuzz_target *fuzz_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        if (strcmp(targets[i].name, name) == 0)
            return targets[i].run;
    }
    fprintf(stderr, "unknown fuzz target '%s'\n", name);
    exit(2);
}

void fuzz_select(struct slice input, const struct fuzz_part *parts)
{
    for (; input.size > 1 && parts->run; parts++) {
        if (parts->letter == input.data[0])
            parts->run(slice_after(input, 1));
    }
}

struct slice fuzz_next_piece(struct slice *rest, char end)
{
    const char *found = memchr(rest->data, end, rest->size);
    struct slice piece = found ? slice_between(rest->data, found) : *rest;
    *rest = slice_after(*rest, piece.size + (found != NULL));
    return piece;
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    /* Standard error has the proxy's log, and is closed while fuzzing. */
    printf("%s:%d: failed: %s\n", file, line, condition);
    fflush(stdout);
    abort();
}

struct slice exact_new(struct slice bytes)
{
    char *block = must(malloc(1 + bytes.size));
    put_slice(block + 1, bytes);
    return (struct slice){block + 1, bytes.size};
}

void exact_free(struct slice copy)
{
    free((char *)copy.data - 1);
}

size_t next_cut(size_t cut, size_t size)
{
    if (cut < CUTS_DENSE || cut + 4 >= size)
        return cut + 1;
    size_t next = cut + cut / 3;
    return next < size - 4 ? next : size - 4;
}

void bytes_add(struct bytes *bytes, struct slice more)
{
    if (more.size == 0)
        return;
    if (bytes->size + more.size > bytes->capacity) {
        bytes->capacity = 2 * (bytes->size + more.size) + 64;
        bytes->data = must(realloc(bytes->data, bytes->capacity));
    }
    memcpy(bytes->data + bytes->size, more.data, more.size);
    bytes->size += more.size;
}

void bytes_add_number(struct bytes *bytes, uint64_t number)
{
    char digits[NUMBER_DIGITS_MAX];
    bytes_add(bytes, slice_between(digits, put_number(digits, number)));
}

void bytes_fini(struct bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct bytes){0};
}
