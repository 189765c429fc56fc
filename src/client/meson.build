sources += files(
  'client.c',
  'counters.c',
  'dispatch.c',
  'dispatch_binary.c',
  'dispatch_login.c',
  'guesses.c',
  'login.c',
  'parcel.c',
  'reply_queue.c',
  'sampler.c',
  'session.c',
  'stats_reply.c',
)
