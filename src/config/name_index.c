#include "config/name_index.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

struct name_entry {
    size_t index;
    char name[];
};

static int compare_exactly(const void *a, const void *b)
{
    return strcmp(((const struct name_entry *)a)->name, ((const struct name_entry *)b)->name);
}

static int compare_ignoring_case(const void *a, const void *b)
{
    return strcasecmp(((const struct name_entry *)a)->name, ((const struct name_entry *)b)->name);
}

size_t name_index_add(struct name_index *names, const char *name, size_t index)
{
    size_t size = strlen(name) + 1;
    struct name_entry *entry = must_calloc(1, sizeof *entry + size);
    entry->index = index;
    memcpy(entry->name, name, size);
    struct name_entry **first = must(tsearch(
        entry, &names->tree, names->ignores_case ? compare_ignoring_case : compare_exactly));
    if (*first != entry)
        free(entry);
    return (*first)->index;
}

size_t name_index_take(struct name_index *names, char *name, size_t index)
{
    size_t first = name_index_add(names, name, index);
    free(name);
    return first;
}

void name_index_fini(struct name_index *names)
{
    tdestroy(names->tree, free);
    names->tree = NULL;
}
