model_sources += files('check.c', 'events.c', 'hold.c', 'inspect.c')
