/* The ring of Go's groupcache, and the form of it that has one point for each server. */
#include "placement/scheme.h"

static uint64_t count_configured_points(const struct scheme_pool *pool, unsigned weight)
{
    (void)weight;
    return pool->options->numbers[PLACEMENT_POINTS];
}

static uint64_t count_one_point(const struct scheme_pool *pool, unsigned weight)
{
    (void)pool;
    (void)weight;
    return 1;
}

static char *name_by_number_and_label(char *to, struct slice label, uint64_t number)
{
    return put_slice(put_number(to, number), label);
}

static char *name_by_label(char *to, struct slice label, uint64_t number)
{
    (void)number;
    return put_slice(to, label);
}

const struct placement_scheme scheme_groupcache = {
    .name = "groupcache",
    .options = {SCHEME_OPTION_HASH(HASH_CRC32A), SCHEME_OPTION_POINTS(50)},
    .order = scheme_later_in_list_first,
    .count_points = count_configured_points,
    .name_point = name_by_number_and_label,
    .digest = scheme_digest_as_key,
};

const struct placement_scheme scheme_crc32_single = {
    .name = "crc32-single",
    .options = {SCHEME_OPTION_HASH(HASH_CRC32A)},
    .order = scheme_later_in_list_first,
    .count_points = count_one_point,
    .name_point = name_by_label,
    .digest = scheme_digest_as_key,
};
