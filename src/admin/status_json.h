/* A status as /status.json. Counts are totals; a reader gets rates from two of them. The control
 * thread only. */
#pragma once

#include <stdio.h>

struct findings;
struct status;

/* These write one line. A failure shows in ferror(out). */
void status_json_write(FILE *out, const struct status *status);
void status_json_write_with(FILE *out, const struct status *status,
                            const struct findings *findings);
