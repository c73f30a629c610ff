# These take the place of libc's functions, so only the preloaded libraries have them.
libc_hooks = files('descriptors.c', 'folder.c', 'paths.c', 'sanitizer.c')
