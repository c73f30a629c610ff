vfio_preload = shared_library('bareverbs-vfio',
  files('bar.c', 'device.c', 'file.c', 'hooks.c', 'iommu.c', 'irq.c', 'next.c',
        'sysfs.c', 'vfio.c'),
  libc_hooks,
  dependencies: [model, dependency('dl')],
  link_args: ['-Wl,-z,now', '-Wl,-z,nodelete'],
  install: true,
  install_dir: get_option('libdir') / 'bareverbs',
)
