sources += files('layout.c', 'routing.c')
