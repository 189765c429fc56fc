/* What the fuzz targets share. A target takes any bytes, and aborts if a property fails. */
#pragma once

#include "base/slice.h"

typedef void fuzz_target(struct slice input);

fuzz_target fuzz_text, fuzz_binary, fuzz_replies, fuzz_metadump, fuzz_config, fuzz_import,
    fuzz_exchange, fuzz_etcd, fuzz_cluster, fuzz_state, fuzz_control, fuzz_words;

/* Exits if there is no such target. */
fuzz_target *fuzz_find(const char *name);

struct fuzz_part {
    char letter;
    fuzz_target *run;
};

/* Gives the rest of the input to the part that its first byte names. `parts` ends with zeros. */
void fuzz_select(struct slice input, const struct fuzz_part *parts);
/* Takes off `rest` what comes before that byte, and the byte, if it is there. */
struct slice fuzz_next_piece(struct slice *rest, char end);

#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* A copy with nothing after it, so that AddressSanitizer sees a read past its end. */
struct slice exact_new(struct slice bytes);
void exact_free(struct slice copy);

/* The next place to cut `size` bytes: everywhere near either end, and at ever wider steps between.
 * After `size` itself, it is past it. */
size_t next_cut(size_t cut, size_t size);

/* Bytes that grow. They start zeroed. */
struct bytes {
    char *data;
    size_t size;
    size_t capacity;
};

void bytes_add(struct bytes *bytes, struct slice more);
void bytes_add_number(struct bytes *bytes, uint64_t number);
void bytes_fini(struct bytes *bytes);

static inline struct slice bytes_all(const struct bytes *bytes)
{
    return (struct slice){bytes->data ? bytes->data : "", bytes->size};
}
