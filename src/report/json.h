/* Shares and plans as JSON for programs. The caller takes each result. Any thread. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "route/plan.h"
#include "route/shares.h"

/* A string of a user's bytes, which need not be UTF-8. NULL gives null. */
json_t *json_of_text(const char *bytes);
/* {"pools": {NAME: ...}} */
json_t *json_of_shares(const struct shares *pools, size_t count);
json_t *json_of_plan(const struct plan *plan);
/* Takes `document`. A failure shows in ferror(out). */
void json_write_document(FILE *out, json_t *document);
