sources += files(
  'saved_map.c',
  'saved_outline.c',
  'saved_server.c',
  'saved_snapshot.c',
  'saved_value.c',
  'state_dir.c',
  'state_text.c',
)
