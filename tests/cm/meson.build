test('cm-ids', executable('ids', 'ids.c', dependencies: [support, cm_calls]),
  suite: ['verbs', 'threads'],
  timeout: 300,
)

test('cm-endings', executable('endings', 'endings.c', dependencies: [support, cm_calls]),
  suite: 'unit',
  timeout: 120,
)

test('cm-clients',
  executable('clients', 'clients.c', dependencies: [driver, cmocka], link_args: '-Wl,--wrap=gsi_send'),
  suite: ['unit', 'threads'],
  timeout: 120,
)

# Run by tests/interop/test_connections.py.
executable('churn', 'churn.c', dependencies: [bareverbs_static, standalone, cm_calls])

cm_wire = declare_dependency(
  sources: files('wire.c'),
  link_args: '-Wl,--wrap=gsi_send,--wrap=clock_gettime,--wrap=heap_alloc,--wrap=heap_free',
  dependencies: driver,
)
test('cm-protocol', executable('protocol', 'protocol.c', dependencies: [cm_wire, cmocka]),
  suite: 'unit',
  timeout: 120,
)
if get_option('fuzz')
  executable('fuzz_cm', 'fuzz_cm.c', dependencies: [cm_wire, fuzzer])
endif
