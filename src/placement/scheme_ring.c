/* mcring's own scheme. A server's points depend on nothing but its label and weight, so list order
 * has no effect and a change never moves a key between two servers that it did not touch. */
#include "placement/scheme.h"

static uint64_t count_points(const struct scheme_pool *pool, unsigned weight)
{
    return (uint64_t)pool->options->numbers[PLACEMENT_POINTS] * weight;
}

const struct placement_scheme scheme_ring = {
    .name = "ring",
    .uses_weights = true,
    .takes_fractions = true,
    .options = {SCHEME_OPTION_POINTS(4096)},
    .hash = hash_xxh3_high,
    .order = scheme_lower_label_first,
    .count_points = count_points,
    .digest = scheme_digest_as_key,
};
