sources += files(
  'fill_mark.c',
  'member.c',
  'members.c',
  'pass.c',
  'refill.c',
  'roster.c',
  'sources.c',
)
