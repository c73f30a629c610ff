common_sources += files('fields.c', 'names.c', 'print.c', 'undo.c')
