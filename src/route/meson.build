sources += files(
  'destination.c',
  'handover.c',
  'key_route.c',
  'ring_set.c',
  'server_map.c',
  'snapshot.c',
  'stray.c',
  'zone_order.c',
)
