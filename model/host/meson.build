model_sources += files('host.c', 'iommu.c', 'progress.c', 'settings.c', 'stats.c')
