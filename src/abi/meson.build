abi_sources = files()

libbareverbs = shared_library('bareverbs', abi_sources,
  link_whole: driver_lib,
  dependencies: model,
)

# For programs that link the driver ahead of libibverbs, as users may.
bareverbs = declare_dependency(link_with: libbareverbs, include_directories: includes)
