/* A set of names, each with an index, for finding repeats in long lists. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed, but for `ignores_case`. */
struct name_index {
    void *tree;
    bool ignores_case;
};

/* Returns the index that `name` was first added with, which is `index` if it is new. */
size_t name_index_add(struct name_index *names, const char *name, size_t index);
/* The same, but takes `name`. */
size_t name_index_take(struct name_index *names, char *name, size_t index);
void name_index_fini(struct name_index *names);
