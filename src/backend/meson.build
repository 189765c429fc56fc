sources += files(
  'backend.c',
  'call.c',
  'get_batch.c',
)
