common_sources += files('finding.c', 'stack.c', 'symbols.c')
