odp_stage = declare_dependency(
  link_with: static_library('odp_stage', 'binder.c', 'stage.c', dependencies: support),
  dependencies: support,
)

foreach name, suites : {
  'faults': ['verbs'],
  'keys': ['verbs'],
  'changes': ['verbs'],
  'budget': ['verbs'],
  'progress': ['unit'],
  'resident': ['verbs'],
  'threads': ['verbs', 'threads'],
  'hardship': ['unit'],
}
  program = executable('test_odp_' + name, 'test_@0@.c'.format(name), dependencies: odp_stage)
  test('odp-' + name, program, suite: suites, timeout: 300)
endforeach

test('odp-insides',
  executable('test_odp_insides', 'test_insides.c',
    dependencies: [driver, cmocka],
    link_args: ['-Wl,--wrap=bus_write64', '-Wl,--wrap=hca_exec_ring'],
  ),
  suite: 'unit',
  timeout: 120,
)

foreach name : ['changes', 'resident', 'threads']
  program = executable('test_odp_@0@_old_kernel'.format(name),
    'test_@0@.c'.format(name), 'old_kernel.c',
    dependencies: odp_stage,
  )
  test('odp-@0@-old-kernel'.format(name), program, suite: 'unit', timeout: 300)
endforeach
