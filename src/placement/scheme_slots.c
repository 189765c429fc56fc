/* The clients that take a CRC modulo a list in which a server appears as often as its weight. */
#include "placement/scheme.h"

static uint32_t crc32_never_zero(struct slice key)
{
    uint32_t hash = hash_crc32(key);
    return hash != 0 ? hash : 1;
}

const struct placement_scheme scheme_gomemcache = {
    .name = "gomemcache",
    .uses_weights = true,
    .hash = hash_crc32a,
    .choose = scheme_choose_slot,
};

const struct placement_scheme scheme_python_memcached = {
    .name = "python-memcached",
    .uses_weights = true,
    .hash = crc32_never_zero,
    .choose = scheme_choose_slot,
};

const struct placement_scheme scheme_perl_cache_memcached = {
    .name = "perl-cache-memcached",
    .uses_weights = true,
    .hash = hash_crc32,
    .choose = scheme_choose_slot,
};
