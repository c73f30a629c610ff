embedded_lib = static_library('embedded', 'bus.c', 'directory.c', dependencies: model)
