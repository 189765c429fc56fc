/* Remembers for a second which keys have just been found to have no copy away from their home, so
 * that a busy key is not looked for there at each request. It may forget one sooner. Any thread. */
#pragma once

#include "route/destination.h"

/* The caller frees it. */
struct vacated *vacated_new(void);
void vacated_add(struct vacated *vacated, const struct destination *destination, struct slice key,
                 int64_t now);
bool vacated_has(const struct vacated *vacated, const struct destination *destination,
                 struct slice key, int64_t now);
