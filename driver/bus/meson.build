driver_sources += files(
  'bus.c', 'diagnose.c', 'dma.c', 'list.c', 'space.c', 'sysfs.c', 'vfio.c', 'windows.c',
)
