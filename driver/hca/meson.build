driver_sources += files(
  'caps.c', 'command.c', 'dct.c', 'eq.c', 'eq_window.c', 'feed.c',
  'events.c', 'function.c', 'hca.c', 'health.c', 'mkey.c',
  'objects.c', 'pages.c', 'slots.c', 'spare_keys.c', 'umr.c', 'vectors.c', 'worker.c',
)
