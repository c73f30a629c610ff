model_sources += files('addresses.c', 'host.c', 'iommu.c', 'progress.c', 'settings.c', 'stats.c')
