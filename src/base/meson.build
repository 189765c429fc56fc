sources += files('address.c', 'alloc.c', 'log.c', 'slice.c')
