/* Aligned columns for a terminal. One thread at a time. */
#pragma once

#include <stdio.h>

/* Set `columns`, and zero the rest. A column with nothing under its heading is left out. */
struct table {
    const char *columns; /* for each, `l` or `r`: the side that it keeps to */
    char **cells;
    size_t count;
};

/* The next cell, row by row. The first row holds the headings. Any bytes stay text. */
void table_add(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Adds the cells up to a NULL. */
void table_add_all(struct table *table, const char *const *cells);
/* Also frees the cells. */
void table_write(struct table *table, FILE *out);
