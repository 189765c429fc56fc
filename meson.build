project(
  'mcring',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized', 'b_lto=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DMCRING_VERSION="@0@"'.format(meson.project_version()),
  # Placement counts points in floating point, which must round alike on every processor.
  '-ffp-contract=off',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wformat=2',
  '-Wvla',
  language: 'c',
)

libraries = [
  dependency('threads'),
  dependency('libevent_core'),
  dependency('libevent_extra'),
  dependency('yaml-0.1'),
  dependency('libcares'),
  dependency('libmemcached'),
  dependency('libxxhash'),
  dependency('libcrypto'),
  dependency('libssl'),
  dependency('zlib'),
  dependency('jansson'),
  dependency('libsystemd'),
  cc.find_library('unistring'),
  cc.find_library('hashkit'),
  cc.find_library('resolv'),
  cc.find_library('m'),
]

subdir('src')
# The image is built from a copy that has no tests.
if import('fs').is_dir('tests')
  subdir('tests')
endif
