sources += files('layout.c')
