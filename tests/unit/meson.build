unit_tests = [
  'cpus',
  'poll_delay',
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
  'handover',
  'ring_set',
  'ring',
  'journal',
  'effect',
  'cas',
  'call',
  'key_locks',
  'stats',
  'key_notes',
  'silence',
  'descriptors',
]

foreach name : unit_tests
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    dependencies: [core, cmocka, libmemcached],
    build_by_default: false,
  )
  test(name, program, timeout: 120)
endforeach
