placement_sources = files(
  'hash.c',
  'options.c',
  'placement.c',
  'ring.c',
  'scheme.c',
  'scheme_dalli.c',
  'scheme_groupcache.c',
  'scheme_libmemcached.c',
  'scheme_memcached_proxy.c',
  'scheme_node_hashring.c',
  'scheme_parts.c',
  'scheme_pymemcache.c',
  'scheme_ring.c',
  'scheme_slots.c',
  'scheme_spymemcached.c',
  'scheme_twemproxy.c',
)
sources += placement_sources
