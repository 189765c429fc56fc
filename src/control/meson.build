sources += files(
  'admin.c',
  'control.c',
  'cpus.c',
  'listeners.c',
  'loader.c',
  'metrics.c',
  'names.c',
  'pages.c', 'watch.c', 'notice.c',
  'status.c',
)
