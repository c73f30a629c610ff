# These take the place of libc's functions, so only the preloaded libraries have them.
path_hooks = files('folder.c', 'paths.c')
