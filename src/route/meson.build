sources += files(
  'destination.c',
  'handover.c',
  'ring_set.c',
  'server_map.c',
  'snapshot.c',
  'stray.c',
  'zone_order.c',
)
