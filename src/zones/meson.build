sources += files(
  'batch_calls.c',
  'batch_consent.c',
  'zone_batch.c',
  'zone_check.c',
  'zone_key.c',
  'zone_read.c',
  'zone_write.c',
  'zones.c',
)
