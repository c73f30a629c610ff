common_sources += files(
  'env.c', 'guard.c', 'heap.c', 'inet.c', 'log.c', 'memlock.c', 'pci.c', 'table.c', 'thread.c',
  'tree.c',
)
