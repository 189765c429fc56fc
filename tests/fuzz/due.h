/* What a client is due from a proxy whose servers are all the model. */
#pragma once

#include "tally.h"

/* `limits.value` is usually the first. An input that may ask for huge values has the second. */
#define DUE_VALUE_LIMIT 20000
#define DUE_VALUE_LIMIT_HUGE 1000000
#define DUE_LINE_LIMIT 1024
#define DUE_SERVERS 2
/* Every item's CAS number on a server, and what the proxy adds to it. */
#define DUE_CAS 7
#define DUE_CAS_OFFSET 1000000

/* Checks that `received` is one reply for each request of `sent` that is due one, in order, and
 * nothing more. Adds the requests that are for servers to `asked`. */
void due_check(struct slice sent, struct slice received, size_t value_limit, struct tally *asked);
