/* The distributions of memcached's built-in proxy. */
#include "base/alloc.h"
#include "placement/scheme.h"

/* Jump hash */

#define JUMP_MULTIPLIER UINT64_C(2862933555777941757)

static void *hash_seed(const struct scheme_pool *pool)
{
    struct slice text = slice_of(pool->options->seed);
    uint64_t *seed = must_calloc(1, sizeof *seed);
    *seed = text.size > 0 ? hash_xxh3_seeded(text, 0) : 0;
    return seed;
}

/* Lamping and Veach's jump consistent hash, which takes about ln n steps. */
static unsigned choose_by_jumps(const struct scheme_pool *pool, struct slice key)
{
    const uint64_t *seed = pool->prepared;
    uint64_t state = hash_xxh3_seeded(key, *seed);
    int64_t bucket = 0;
    for (int64_t next = 0; next < (int64_t)pool->server_count;) {
        bucket = next;
        state = state * JUMP_MULTIPLIER + 1;
        double stride = 0x1p31 / (double)((state >> 33) + 1);
        next = (int64_t)(stride * (double)(bucket + 1));
    }
    return (unsigned)bucket;
}

const struct placement_scheme scheme_memcached_proxy_jump = {
    .name = "memcached-proxy-jump",
    .hashes_empty_tag = true,
    .options = {{
        .id = PLACEMENT_SEED,
        .kind = PLACEMENT_TEXT,
        .name = "seed",
        .min = 1,
        .max = PLACEMENT_TEXT_MAX,
        .example = "zone0",
    }},
    .prepare = hash_seed,
    .choose = choose_by_jumps,
};

/* Ring */

static char *evcache_label(const struct placement_options *options, const struct address *address)
{
    (void)options;
    return must_format("%s/%s:%u", address->host, address->host, address->port);
}

static const struct mode {
    const char *name;
    char *(*label)(const struct placement_options *options, const struct address *address);
    bool uses_md5;
} modes[] = {
    {"default", scheme_full_label, false},
    {"ketama", scheme_full_label, true},
    {"twemproxy", scheme_short_label, true},
    {"evcache", evcache_label, true},
};

static const char *mode_name(size_t index)
{
    return index < COUNT_OF(modes) ? modes[index].name : NULL;
}

static const struct mode *mode_of(const struct placement_options *options)
{
    return &modes[options->numbers[PLACEMENT_OMODE]];
}

static char *label(const struct placement_options *options, const struct address *address)
{
    return mode_of(options)->label(options, address);
}

static uint64_t count_points(const struct scheme_pool *pool, unsigned weight)
{
    (void)weight;
    unsigned points = pool->options->numbers[PLACEMENT_POINTS];
    return mode_of(pool->options)->uses_md5 ? points - points % SCHEME_POINTS_PER_NAME : points;
}

static size_t digest(const struct scheme_pool *pool, struct slice name,
                     uint32_t points[SCHEME_POINTS_PER_NAME])
{
    if (mode_of(pool->options)->uses_md5)
        return scheme_digest_md5(pool, name, points);
    points[0] = (uint32_t)hash_xxh3_seeded(name, 0);
    return 1;
}

const struct placement_scheme scheme_memcached_proxy_ring = {
    .name = "memcached-proxy-ring",
    .hashes_empty_tag = true,
    .options = {SCHEME_OPTION_HASH(HASH_XXH3), SCHEME_OPTION_POINTS(160),
                SCHEME_OPTION_CHOICE(PLACEMENT_OMODE, "omode", mode_name, "ketama")},
    .label = label,
    .doubt = scheme_doubt_sockets,
    .count_points = count_points,
    .digest = digest,
};
