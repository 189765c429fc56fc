/* The plain values of a state's document. A reader of a member that is missing or of the wrong kind
 * gets NULL or 0. Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"
#include "base/socket_address.h"

/* Any bytes, encoded as in a URL, since JSON takes only UTF-8. The caller frees it. */
char *saved_encode(struct slice bytes);
/* The caller frees it. */
char *saved_decode(struct slice text, size_t *size);
json_t *saved_bytes(struct slice bytes);
/* NULL gives null. */
json_t *saved_text(const char *text);
/* The caller frees it. `size` may be NULL. */
char *saved_read_bytes(const json_t *value, size_t *size);
char *saved_read_text(const json_t *object, const char *member);

json_t *saved_address(const struct socket_address *address);
bool saved_read_address(const json_t *value, struct socket_address *address);

/* For a count or a time. It is cut off far above any true one, so that a few can be added up. */
int64_t saved_read_number(const json_t *object, const char *member);
/* For a hash, an id or a set, which may use all 64. */
uint64_t saved_read_bits(const json_t *object, const char *member);
bool saved_read_flag(const json_t *object, const char *member);

/* A time by clock_now is kept as its age at `now`, so that it means the same after a reboot. 0,
 * which stands for never, is kept as null. */
json_t *saved_time(int64_t time, int64_t now);
int64_t saved_read_time(const json_t *object, const char *member, int64_t now);
