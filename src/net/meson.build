sources += files(
  'acceptor.c',
  'elasticache.c',
  'inquiry.c',
  'linger.c',
  'loop.c',
  'mailbox.c',
  'resolver.c',
  'socket.c',
  'stream.c',
  'tls.c',
  'tls_failure.c',
)
