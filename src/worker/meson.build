sources += files(
  'memory_limit.c',
  'poll_delay.c',
  'workers.c',
)
