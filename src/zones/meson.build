sources += files(
  'batch_calls.c',
  'zone_batch.c',
  'zone_check.c',
  'zone_key.c',
  'zone_read.c',
  'zone_write.c',
  'zones.c',
)
