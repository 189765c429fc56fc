#include "placement/scheme.h"

static const struct placement_scheme *const schemes[] = {
    &scheme_ring,
    &scheme_groupcache,
    &scheme_crc32_single,
    &scheme_libmemcached_ketama_weighted,
    &scheme_libmemcached_ketama,
    &scheme_libmemcached_modula,
    &scheme_twemproxy_ketama,
    &scheme_twemproxy_modula,
    &scheme_spymemcached_ketama,
    &scheme_spymemcached_modula,
    &scheme_pymemcache_rendezvous,
    &scheme_dalli,
    &scheme_gomemcache,
    &scheme_python_memcached,
    &scheme_perl_cache_memcached,
    &scheme_node_hashring,
    &scheme_memcached_proxy_jump,
    &scheme_memcached_proxy_ring,
};

const struct placement_scheme *placement_scheme_at(size_t index)
{
    return index < COUNT_OF(schemes) ? schemes[index] : NULL;
}

const struct placement_scheme *placement_scheme_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (strcmp(schemes[i]->name, name) == 0)
            return schemes[i];
    }
    return NULL;
}

const char *placement_scheme_name(const struct placement_scheme *scheme)
{
    return scheme->name;
}
