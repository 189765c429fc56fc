/* The ring of the npm package `memcached`: ketama, rounded in double precision. */
#include "placement/scheme.h"

static uint64_t count_points(const struct scheme_pool *pool, unsigned weight)
{
    double names = (double)weight / (double)pool->total_weight * 40.0 * (double)pool->server_count;
    return (uint64_t)names * SCHEME_POINTS_PER_NAME;
}

const struct placement_scheme scheme_node_hashring = {
    .name = "node-hashring",
    .uses_weights = true,
    .label = scheme_short_label,
    .hash = hash_md5,
    .count_points = count_points,
    .digest = scheme_digest_md5,
};
