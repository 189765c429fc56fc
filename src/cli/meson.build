sources += files(
  'check.c',
  'cli.c',
  'command.c',
  'key_list.c',
  'locate.c',
  'probe.c',
  'serve.c',
)
