/* One number for where a configuration puts keys, by which to see that proxies disagree. The
 * control thread only. */
#pragma once

#include <stdint.h>

struct config;

/* Covers routes, pools, placements, stand-ins and servers, but not how the servers were found or
 * what their names resolve to. A double holds it exactly. */
uint64_t fingerprint_of(const struct config *config);
