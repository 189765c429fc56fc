sources += files('control.c')
