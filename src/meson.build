# Each folder uses only those before it.
sources = []
subdir('base')
subdir('protocol')
subdir('placement')
subdir('config')
subdir('server')
subdir('route')
subdir('plan')
subdir('report')
subdir('net')
subdir('etcd')
subdir('backend')
subdir('copies')
subdir('zones')
subdir('hot')
subdir('client')
subdir('worker')
subdir('background')
subdir('refill')
subdir('state')
subdir('cluster')
subdir('admin')
subdir('control')
subdir('cli')

includes = include_directories('.')
core = declare_dependency(
  link_with: static_library('core', sources, include_directories: includes, dependencies: libraries),
  include_directories: includes,
  dependencies: libraries,
)

mcring = executable('mcring', 'main.c', dependencies: core, install: true)
