unit_tests = [
  'cpus',
  'pace',
  'stride',
  'gathering',
  'reply',
  'request',
  'binary',
  'address',
  'config',
  'hash',
  'metadump',
  'libmemcached',
  'placement',
  'stand_in',
  'era',
  'ring',
  'journal',
  'effect',
  'cas',
  'call',
  'key_locks',
  'tally',
  'orphan',
]

foreach name : unit_tests
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    dependencies: [core, cmocka, libmemcached],
    link_args: name in ['journal', 'orphan'] ? ['-Wl,--wrap=malloc'] : [],
    build_by_default: false,
  )
  test(name, program, timeout: 120)
endforeach
