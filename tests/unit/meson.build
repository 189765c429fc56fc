unit_tests = [
  'alloc',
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
  'layout',
  'ring',
  'journal',
  'effect',
  'cas',
  'call',
  'key_locks',
  'tally',
  'vacated',
  'orphan',
  'clean',
  'refusals',
  'first_handshake',
]

# The functions that a test stands in for.
wrapped = {
  'clean': '-Wl,--wrap=pthread_mutex_unlock',
  'journal': '-Wl,--wrap=malloc',
  'orphan': '-Wl,--wrap=malloc',
  'refusals': '-Wl,--wrap=malloc,--wrap=event_add',
}

foreach name : unit_tests
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    dependencies: [core, cmocka, libmemcached],
    link_args: wrapped.get(name, []),
    build_by_default: false,
  )
  test(name, program, timeout: 120)
endforeach
