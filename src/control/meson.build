sources += files('control.c', 'cpus.c', 'listeners.c', 'loader.c', 'names.c')
