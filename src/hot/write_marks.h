/* Tells every thread at once that a key is being written, so that none answers from an older copy.
 * Keys may share a mark, which only makes a copy end early. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"

#define WRITE_MARKS_BUSY UINT64_MAX

/* The caller frees them. */
struct write_marks *write_marks_new(void);

/* The first goes before a request is sent, and the second before its client gets the reply. An
 * empty key stands for all. */
void write_marks_begin(struct write_marks *marks, struct slice key);
void write_marks_end(struct write_marks *marks, struct slice key);

/* A number that stays the same until a write of the key with this XXH3 hash begins, or
 * WRITE_MARKS_BUSY while one is under way. */
uint64_t write_marks_read(const struct write_marks *marks, uint64_t hash);
