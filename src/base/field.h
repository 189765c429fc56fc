/* The fields of a JSON object. One that is missing, or of the wrong kind, reads as 0, false or
 * empty. Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* `object` may be NULL in those that read. This one is for a count or a time. It is cut off far
 * above any true one, so that a few can be added up. */
int64_t field_number(const json_t *object, const char *name);
/* For a hash, an id or a set, which may use all 64. */
uint64_t field_bits(const json_t *object, const char *name);
/* For a number that may have a fraction. */
double field_real(const json_t *object, const char *name);
bool field_flag(const json_t *object, const char *name);
/* Never NULL. */
const char *field_text(const json_t *object, const char *name);
/* Takes `value`. NULL removes the field. */
void field_set(json_t *object, const char *name, json_t *value);
/* These three leave the field out for 0, false and NULL. */
void field_set_number(json_t *object, const char *name, int64_t number);
void field_set_flag(json_t *object, const char *name, bool flag);
void field_set_text(json_t *object, const char *name, const char *text);
/* Adds an empty one if there is none. */
json_t *field_object(json_t *object, const char *name);
json_t *field_array(json_t *object, const char *name);
