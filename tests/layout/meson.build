namesakes = custom_target('namesakes',
  output: ['linux_mlx5.h', 'namesakes.h'],
  depfile: 'namesakes.d',
  command: [find_program('generate.py'), '@SOURCE_ROOT@', '@OUTDIR@'],
)

test('layout', executable('layout', 'linux.c', 'rdma_core.c', 'subnet.c', namesakes, dependencies: [common, cmocka]),
  suite: 'unit',
)
