sources += files(
  'hash.c',
  'options.c',
  'placement.c',
  'ring.c',
  'scheme.c',
  'scheme_groupcache.c',
  'scheme_ring.c',
)
