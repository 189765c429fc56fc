/* A set of names, each with an index, for finding repeats in long lists. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed, but for `ignores_case`. */
struct names {
    void *tree;
    bool ignores_case;
};

/* Returns the index that `name` was first added with, which is `index` if it is new. */
size_t names_add(struct names *names, const char *name, size_t index);
void names_fini(struct names *names);
