namesakes = custom_target('namesakes',
  output: ['linux_mlx5.h', 'namesakes.h'],
  depfile: 'namesakes.d',
  command: [find_program('generate.py'), '@SOURCE_ROOT@', '@OUTDIR@'],
)

# Linux's headers use an extension that clang warns of.
test('layout',
  executable('layout', 'ethernet.c', 'linux.c', 'rdma_core.c', 'renamed.c', 'subnet.c',
    'transports.c', namesakes,
    c_args: cc.get_supported_arguments('-Wno-gnu-variable-sized-type-not-at-end'),
    dependencies: [common, cmocka],
  ),
  suite: 'unit',
)
