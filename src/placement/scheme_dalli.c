/* The ring of Ruby's Dalli. */
#include "placement/scheme.h"

#define AVERAGE_POINTS 160

static uint64_t count_points(const struct scheme_pool *pool, unsigned weight)
{
    return (uint64_t)pool->server_count * AVERAGE_POINTS * weight / pool->total_weight;
}

static char *name_point(char *to, struct slice label, uint64_t number)
{
    return put_number(put_slice(put_slice(to, label), SLICE(":")), number);
}

static size_t digest(const struct scheme_pool *pool, struct slice name,
                     uint32_t points[SCHEME_POINTS_PER_NAME])
{
    (void)pool;
    points[0] = hash_sha1(name);
    return 1;
}

const struct placement_scheme scheme_dalli = {
    .name = "dalli",
    .uses_weights = true,
    .label = scheme_full_label,
    .hash = hash_crc32a,
    .count_points = count_points,
    .name_point = name_point,
    .digest = digest,
    .looks_back = true,
};
