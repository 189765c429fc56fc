sources += files(
  'chore.c',
  'handover.c',
  'health.c',
  'key_batch.c',
  'listing.c',
  'monitor.c',
  'replay.c',
  'sweep.c',
)
