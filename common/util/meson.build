common_sources += files(
  'env.c', 'fd.c', 'file.c', 'guard.c', 'guard_signals.c', 'heap.c', 'inet.c', 'intercept.c',
  'log.c', 'maps.c', 'memlock.c', 'pci.c', 'peek.c', 'table.c', 'tally.c', 'thread.c', 'tree.c',
  'divert_' + host_machine.cpu_family() + '.c',
)
common_sources += files('local.c', 'service.c')
