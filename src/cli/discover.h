/* Looks up a ring set's `discover` and `discover_srv` entries once, for a subcommand. It blocks.
 * Main thread only. */
#pragma once

#include <stdbool.h>

struct ring_set;

/* Replaces `*ring_set` by one in which `pool`, or every pool for CONFIG_NO_POOL, has the servers
 * that DNS gives now. Uses no network if there is nothing to discover. Returns false, having said
 * why, unless every name resolved and every such pool has a server. */
bool discover_servers(struct ring_set **ring_set, int pool);
