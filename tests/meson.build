# The product builds without the test library.
cmocka = dependency('cmocka', required: false)
if cmocka.found()
  subdir('unit')
endif
subdir('bench')
