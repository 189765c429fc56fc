sources += files('alloc.c', 'log.c', 'slice.c')
