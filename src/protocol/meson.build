sources += files(
  'binary.c',
  'binary_parse.c',
  'binary_write.c',
  'effect.c',
  'meta_parse.c',
  'metadump.c',
  'reply.c',
  'request.c',
  'request_parse.c',
  'request_write.c',
  'verb.c',
  'words.c',
)
