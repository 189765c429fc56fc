sources += files(
  'hot_cache.c',
  'hot_counter.c',
  'miss_table.c',
  'write_marks.c',
)
