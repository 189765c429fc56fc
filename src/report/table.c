#include "report/table.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "report/text.h"

#define GAP 2

void table_add(struct table *table, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *bytes = must_vformat(format, values);
    va_end(values);
    table->cells = must_grow(table->cells, table->count, sizeof *table->cells);
    table->cells[table->count++] = text_printable(bytes);
    free(bytes);
}

void table_add_all(struct table *table, const char *const *cells)
{
    for (; *cells; cells++)
        table_add(table, "%s", *cells);
}

static void write_row(const struct table *table, char **cells, const size_t *widths, FILE *out)
{
    size_t owed = 0; /* spaces, which are written only before text */
    for (size_t i = 0; table->columns[i]; i++) {
        if (widths[i] == 0)
            continue;
        size_t spare = widths[i] - text_width(cells[i]);
        size_t leading = table->columns[i] == 'r' ? spare : 0;
        owed += GAP + leading;
        if (*cells[i]) {
            fprintf(out, "%*s%s", (int)owed, "", cells[i]);
            owed = 0;
        }
        owed += spare - leading;
    }
    fputc('\n', out);
}

void table_write(struct table *table, FILE *out)
{
    size_t column_count = strlen(table->columns);
    size_t *widths = must_calloc(column_count, sizeof *widths);
    /* Backwards, so that a heading is met last and counts only over a column in use. */
    for (size_t i = table->count; i-- > 0;) {
        size_t *widest = &widths[i % column_count];
        size_t width = text_width(table->cells[i]);
        if (width > *widest && (i >= column_count || *widest > 0))
            *widest = width;
    }
    for (size_t i = 0; i < table->count; i += column_count)
        write_row(table, &table->cells[i], widths, out);
    for (size_t i = 0; i < table->count; i++)
        free(table->cells[i]);
    free(table->cells);
    free(widths);
}
