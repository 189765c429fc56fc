/* How etcd's JSON has bytes, in base64, and 64-bit numbers, as strings. Any thread. */
#pragma once

#include <jansson.h>

#include "base/slice.h"

json_t *etcd_encode_bytes(struct slice bytes);
json_t *etcd_encode_number(int64_t number);
/* Sets `key` and `range_end` to cover the keys with that prefix. Returns `object`. */
json_t *etcd_encode_prefix(json_t *object, const char *prefix);

/* etcd leaves out a field that is empty or 0, so these two take NULL. The caller frees the bytes,
 * which have a NUL after them. Their `data` is NULL if the field is not base64. */
struct slice etcd_decode_bytes(const json_t *field);
int64_t etcd_decode_number(const json_t *field);
