driver_sources += files(
  'advice.c', 'backlog.c', 'fault.c', 'fill.c', 'indirect.c', 'monitor.c', 'odp.c', 'region.c',
  'run.c', 'settings.c', 'uffd.c', 'walk.c', 'watch.c', 'wqe.c',
)
