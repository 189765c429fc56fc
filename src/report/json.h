/* Shares and plans as JSON for programs. The caller takes each result. Any thread. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/slice.h"
#include "plan/plan.h"
#include "plan/shares.h"

/* A string of a user's bytes, which need not be UTF-8. NULL gives null. */
json_t *json_of_text(const char *bytes);
/* A cache key, escaped so that no two look alike. */
json_t *json_of_key(struct slice key);
/* A whole weight is an integer. */
json_t *json_of_weight(double weight);
json_t *json_of_placement(const struct config_pool *pool);
/* Adds a member whose name need not be UTF-8. Takes `value`. */
void json_set_named(json_t *object, const char *name, json_t *value);
/* {"pools": {NAME: ...}}. `pools` has all the zones of a pool, in their order. */
json_t *json_of_shares(const struct shares *pools, size_t count);
json_t *json_of_plan(const struct plan *plan);
/* Takes `document`. A failure shows in ferror(out). */
void json_write_document(FILE *out, json_t *document);
