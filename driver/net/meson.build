driver_sources += files('flow.c', 'queues.c')
