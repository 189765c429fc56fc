/* The distributions of libmemcached, and so of PHP's memcached and of pylibmc. */
#include "base/alloc.h"
#include "placement/scheme.h"

#define PLAIN_POINTS 100

/* To libmemcached, a socket is a host whose port is 0. */
static char *label(const struct placement_options *options, const struct address *address)
{
    if (address->kind == ADDRESS_UNIX)
        return must_format("%s:0", address->host);
    return scheme_short_label(options, address);
}

/* One weight above 1 gives plain ketama the points of the weighted one. */
static bool has_turned_weighted(const struct scheme_pool *pool)
{
    return placement_uses_weights(pool->options) && pool->total_weight > pool->server_count;
}

static uint64_t count_points(const struct scheme_pool *pool, unsigned weight)
{
    return has_turned_weighted(pool) ? scheme_count_ketama_points(pool, weight) : PLAIN_POINTS;
}

static size_t digest(const struct scheme_pool *pool, struct slice name,
                     uint32_t points[SCHEME_POINTS_PER_NAME])
{
    if (has_turned_weighted(pool))
        return scheme_digest_md5(pool, name, points);
    return scheme_digest_as_key(pool, name, points);
}

const struct placement_scheme scheme_libmemcached_ketama_weighted = {
    .name = "libmemcached-ketama-weighted",
    .uses_weights = true,
    .options = {SCHEME_OPTION_HASH(HASH_MD5)},
    .label = label,
    .count_points = scheme_count_ketama_points,
    .digest = scheme_digest_md5,
};

const struct placement_scheme scheme_libmemcached_ketama = {
    .name = "libmemcached-ketama",
    .uses_weights = true,
    .options = {SCHEME_OPTION_HASH(HASH_ONE_AT_A_TIME),
                SCHEME_OPTION_FLAG(PLACEMENT_IGNORE_WEIGHTS, "ignore_weights")},
    .label = label,
    .count_points = count_points,
    .digest = digest,
};

const struct placement_scheme scheme_libmemcached_modula = {
    .name = "libmemcached-modula",
    .options = {SCHEME_OPTION_HASH(HASH_ONE_AT_A_TIME)},
    .choose = scheme_choose_modulo,
};
