sources += files('address.c', 'alloc.c', 'buffer.c', 'heap.c', 'log.c', 'slice.c', 'tls_profile.c')
