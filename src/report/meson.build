sources += files(
  'colour.c',
  'json.c',
  'picture.c',
  'svg.c',
  'table.c',
  'tables.c',
  'text.c',
  'wording.c',
)
