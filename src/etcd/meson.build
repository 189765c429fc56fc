sources += files(
  'answer.c',
  'encoding.c',
  'etcd.c',
  'exchange.c',
  'gateway.c',
  'host.c',
  'link.c',
  'txn.c',
)
