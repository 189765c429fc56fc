subdir('bench')

# Optimising each of the programs below as a whole would take minutes, and none needs speed.
if get_option('b_lto')
  core = declare_dependency(
    link_with: static_library(
      'core-without-lto',
      sources,
      override_options: ['b_lto=false', 'optimization=g'],
      dependencies: core.partial_dependency(compile_args: true, includes: true),
      build_by_default: false,
    ),
    include_directories: includes,
    dependencies: libraries,
  )
endif

# The product builds without the tests' libraries.
cmocka = dependency('cmocka', required: false)
libmemcached = dependency('libmemcached', required: false)
if cmocka.found() and libmemcached.found()
  subdir('unit')
endif
subdir('fuzz')

# mcring with its placement compiled as on Arm Linux, where `char` is unsigned.
executable(
  'mcring-unsigned-char',
  files('../src/main.c') + placement_sources,
  c_args: '-funsigned-char',
  dependencies: core,
  build_by_default: false,
)

# mcring with a journal that forgets what changed while a server was out.
executable(
  'mcring-forgetful',
  files('../src/main.c', 'history/forgetful_journal.c'),
  link_whole: static_library(
    'journal-without-mark',
    files('../src/server/journal.c'),
    c_args: '-Djournal_mark=journal_mark_unused',
    dependencies: core.partial_dependency(compile_args: true, includes: true),
    build_by_default: false,
  ),
  dependencies: core,
  build_by_default: false,
)

# mcring with a coordinator that orders no purge for the debts of a member that has vanished.
executable(
  'mcring-forgiving',
  files('../src/main.c', 'history/forgiving_coordinator.c'),
  link_whole: static_library(
    'draft-without-purge',
    files('../src/cluster/draft.c'),
    c_args: '-Ddraft_order_purge_of_debts=draft_order_purge_of_debts_unused',
    dependencies: core.partial_dependency(compile_args: true, includes: true),
    build_by_default: false,
  ),
  dependencies: core,
  build_by_default: false,
)

shared_module('faulty_disk', 'integration/faulty_disk.c', name_prefix: '', build_by_default: false)
shared_module('leak', 'history/leak.c', name_prefix: '', build_by_default: false)

executable('etcd_driver', 'integration/etcd_driver.c', dependencies: core, build_by_default: false)
