sources += files(
  'address.c',
  'alloc.c',
  'buffer.c',
  'escape.c',
  'field.c',
  'heap.c',
  'log.c',
  'slice.c',
  'socket_address.c',
  'tls_profile.c',
)
