model_sources += files('addresses.c', 'host.c', 'identity.c', 'iommu.c', 'progress.c', 'settings.c', 'stats.c')
model_sources += files('observer.c', 'panel.c', 'pin_calls.c', 'pins.c', 'shelter.c')
model_sources += files('interrupts.c', 'linger.c')
libc_hooks += files('exit.c', 'fallocate.c')
