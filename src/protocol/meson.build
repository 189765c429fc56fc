sources += files(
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
