/* A user's bytes as reports show them, escaped and measured. The caller frees every result. Any
 * thread. */
#pragma once

#include <stddef.h>

/* Valid UTF-8 with no control, format or unassigned characters, for a terminal or for XML. */
char *text_printable(const char *bytes);
/* The columns that printable text takes. */
size_t text_width(const char *text);
/* Printable, and at most `width` columns, with an ellipsis in the middle if it was longer. */
char *text_shortened(const char *bytes, size_t width);
/* One of several printable texts in about `width` columns. What sets it apart from the others is
 * kept first, and then its start. */
char *text_distinct(char *const *texts, size_t count, size_t index, size_t width);
