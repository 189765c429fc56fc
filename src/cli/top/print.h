/* Writes a report of `mcring top` to standard output. Main thread only. */
#pragma once

#include "cli/top/counts.h"

/* Without the one for held keys, which is there only if some are. */
#define TOP_TABLES 4
/* The lines of a report that are not a table's rows, with one for the cursor. */
#define TOP_OTHER_LINES(tables) (3 + 2 * (tables))
/* The columns of a row that are not its key. */
#define TOP_OTHER_COLUMNS 48

struct top_report {
    double seconds;
    struct rates total;
    bool names_clients; /* `keys` then has clients */
    struct top_counts keys;
    struct top_counts prefixes;
    size_t limit;      /* of each table's rows */
    size_t name_width; /* a longer key is shortened in a table */
};

/* Both reorder the counts. */
void top_print_tables(struct top_report *report);
void top_print_json(struct top_report *report);
