embedded_lib = static_library('embedded', 'bus.c', dependencies: model)
