sources += files('backend.c', 'budget.c', 'call.c', 'client.c', 'crew.c', 'dispatch.c', 'flush.c',
                 'fuse.c',
  'pace.c',
  'reply_queue.c', 'router.c', 'stats.c', 'worker.c', )
