sources += files(
  'advert.c',
  'client.c',
  'counters.c',
  'dispatch.c',
  'dispatch_binary.c',
  'parcel.c',
  'reply_queue.c',
  'sampler.c',
  'server_totals.c',
  'session.c',
  'stats_reply.c',
)
