sources += files(
  'client.c',
  'counters.c',
  'dispatch.c',
  'dispatch_binary.c',
  'parcel.c',
  'reply_queue.c',
  'sampler.c',
  'session.c',
  'stats_reply.c',
)
