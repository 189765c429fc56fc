/* Whether two configurations send keys to the same pools. Any thread. */
#pragma once

#include <stdbool.h>

struct config;

/* Pools are the same if their names are. A negative number, such as CONFIG_NO_POOL, is the same
 * only as itself. */
bool routing_is_same_pool(const struct config *a, int in_a, const struct config *b, int in_b);
/* For the routes and the default pool. A listener's own pool is left to the caller. */
bool routing_is_alike(const struct config *a, const struct config *b);
