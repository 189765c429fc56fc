sources += files(
  'bitmap.c',
  'journal.c',
  'server.c',
  'stats.c',
  'usage.c',
)
