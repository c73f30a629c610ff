cmocka = declare_dependency(
  link_with: static_library('leave_out', 'support/leave_out.c', dependencies: [common, cmocka]),
  link_args: '-Wl,--wrap=_cmocka_run_group_tests',
  dependencies: cmocka,
)

foreach folder : [
  'support', 'layout', 'unit/util', 'unit/firmware', 'unit/transport', 'unit/ethernet',
  'unit/net', 'unit/wire',
  'unit/frontends', 'unit/hca', 'unit/verbs', 'verbs', 'odp', 'cm', 'transports', 'direct',
  'check', 'packets', 'answers', 'share', 'interop', 'guest',
]
  subdir(folder)
endforeach
