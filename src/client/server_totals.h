/* Adds up what the servers behind a listener last said of their memory. Any thread. */
#pragma once

#include "server/usage.h"

struct snapshot;

/* Each memcached counts once. One that is out holds nothing that a client can have, but keeps its
 * totals, so that their sums do not fall and then leap. */
void server_totals_add(struct usage *total, const struct snapshot *snapshot, int listener);
