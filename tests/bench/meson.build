executable(
  'load',
  files('connection.c', 'latencies.c', 'load.c', 'tool.c', 'traffic.c', 'workload.c'),
  dependencies: core,
  build_by_default: false,
)

executable('delay', files('delay.c', 'tool.c'), dependencies: core, build_by_default: false)
executable('placement', 'placement.c', dependencies: core, build_by_default: false)
