/* A state as text: one line with the format's version and a checksum, and then a JSON document.
 * docs/state.md describes it. It is a stored format. Any thread. */
#pragma once

#include <jansson.h>

#include "base/slice.h"

/* Of that, and of what client/parcel.h passes through an upgrade. */
#define STATE_VERSION 1

/* The caller frees it. */
char *state_text_write(const json_t *document);
/* Returns NULL, and sets `problem` to a static text, unless it is whole and of a known version. */
json_t *state_text_read(struct slice text, const char **problem);
