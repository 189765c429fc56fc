project(
  'mcring',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: [
    'c_std=c11',
    'warning_level=2',
    'buildtype=debugoptimized',
    'b_lto=true',
    'b_pie=true',
    'b_staticpic=false',
  ],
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

# Each processor has one of the last two at most.
hardening = cc.get_supported_arguments(
  '-fstack-protector-strong',
  '-fstack-clash-protection',
  '-fcf-protection=full',
  '-mbranch-protection=standard',
)
# The checked functions need the optimiser, and would hide their accesses from a sanitizer.
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  hardening += ['-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=3']
endif
add_project_arguments(hardening, language: 'c')
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack', language: 'c')

libraries = [
  dependency('threads'),
  dependency('libevent_core'),
  dependency('libevent_extra'),
  dependency('libevent_openssl'),
  dependency('yaml-0.1'),
  dependency('libcares'),
  dependency('libxxhash'),
  dependency('libcrypto'),
  dependency('libssl'),
  dependency('zlib'),
  dependency('jansson'),
  dependency('libsystemd'),
  dependency('libmemcached'),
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
