# The product builds without the test library.
cmocka = dependency('cmocka', required: false)
if cmocka.found()
  subdir('unit')
endif
subdir('bench')

# mcring with its placement compiled as on Arm Linux, where `char` is unsigned.
executable(
  'mcring-unsigned-char',
  files('../src/main.c') + placement_sources,
  c_args: '-funsigned-char',
  dependencies: core,
  build_by_default: false,
)
