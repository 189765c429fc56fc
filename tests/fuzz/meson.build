targets = declare_dependency(
  link_whole: static_library(
    'targets',
    files(
      'asked.c',
      'due.c',
      'fuzz.c',
      'fuzz_binary.c',
      'fuzz_cluster.c',
      'fuzz_config.c',
      'fuzz_control.c',
      'fuzz_etcd.c',
      'fuzz_exchange.c',
      'fuzz_metadump.c',
      'fuzz_replies.c',
      'fuzz_state.c',
      'fuzz_text.c',
      'fuzz_words.c',
      'isolation.c',
      'model.c',
      'rights.c',
      'site.c',
      'tally.c',
      'wire.c',
    ),
    dependencies: core.partial_dependency(compile_args: true, includes: true),
    build_by_default: false,
  ),
  link_args: '-Wl,--wrap=getifaddrs,--wrap=getaddrinfo,--wrap=connect,--wrap=open64',
  dependencies: core,
)

replay = executable('replay', 'replay.c', dependencies: targets, build_by_default: false)
foreach name : [
  'text', 'binary', 'replies', 'metadump', 'config', 'import', 'exchange',
  'etcd', 'cluster', 'state', 'control', 'words',
]
  test('corpus-' + name, replay, args: [name, files('corpus' / name + '.txt')], timeout: 120)
endforeach

# Only clang can link this one.
executable(
  'fuzzer',
  'libfuzzer.c',
  'mutator.c',
  link_args: '-fsanitize=fuzzer',
  dependencies: targets,
  build_by_default: false,
)
