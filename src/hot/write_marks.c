#include "hot/write_marks.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "base/alloc.h"

#define MARKS (1U << 16)
/* A mark counts the writes under way below this, and those that have ever begun in multiples. */
#define BEGUN (UINT64_C(1) << 24)

struct write_marks {
    _Atomic uint64_t all;
    _Atomic uint64_t keys[MARKS];
};

struct write_marks *write_marks_new(void)
{
    return must_calloc(1, sizeof(struct write_marks));
}

static _Atomic uint64_t *mark_of(struct write_marks *marks, struct slice key)
{
    return key.size == 0 ? &marks->all : &marks->keys[XXH3_64bits(key.data, key.size) % MARKS];
}

void write_marks_begin(struct write_marks *marks, struct slice key)
{
    atomic_fetch_add(mark_of(marks, key), BEGUN + 1);
}

void write_marks_end(struct write_marks *marks, struct slice key)
{
    atomic_fetch_sub(mark_of(marks, key), 1);
}

uint64_t write_marks_read(const struct write_marks *marks, uint64_t hash)
{
    uint64_t sum = marks->all + marks->keys[hash % MARKS];
    return sum % BEGUN != 0 ? WRITE_MARKS_BUSY : sum;
}
