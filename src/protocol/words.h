/* What the parsers of classic and meta requests share. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"

#define ERROR_UNKNOWN "ERROR\r\n"
#define ERROR_FORMAT "CLIENT_ERROR bad command line format\r\n"
#define ERROR_TOO_LARGE "SERVER_ERROR object too large for cache\r\n"

bool word_is_key(struct slice word);
/* As in memcached, a number may have a plus sign and leading zeros. */
bool word_to_number(struct slice word, uint64_t max, uint64_t *number);
bool word_to_lifetime(struct slice word, int32_t *lifetime);
/* Whether the proxy answers `stats` with this argument, which may be empty. */
bool word_is_stats_group(struct slice word);
