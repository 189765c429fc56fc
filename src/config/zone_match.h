/* Which zone follows which across a change, as far as two configurations tell. The running proxy
 * applies the same rule to resolved addresses, in route/server_map.c. Any thread. */
#pragma once

#include "config/config.h"

#define ZONE_MATCH_NONE (-1)

/* A pool without zones counts as one zone. There is always at least one pair. */
struct zone_match {
    int origins[CONFIG_ZONES_MAX]; /* for each new zone, an old one's index or ZONE_MATCH_NONE */
    int heirs[CONFIG_ZONES_MAX];   /* the reverse */
    unsigned pair_count;
};

/* Takes the first zone of each pool. A zone follows its namesake; or else, within one pool, a zone
 * whose name has gone and which had one of its servers. If that pairs none, the first follows the
 * first. */
struct zone_match zone_match_find(const struct config_pool *before,
                                  const struct config_pool *after);
/* How many of the servers of `after` are also in `before`. Sets `first` to one, if there is any. */
size_t zone_match_shared(const struct config_pool *before, const struct config_pool *after,
                         const struct config_server **first);
