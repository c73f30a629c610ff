owner_thread = declare_dependency(
  link_with: static_library('owner_thread', 'owner_thread.c', dependencies: driver),
  dependencies: driver,
)
preloaded_owner = shared_library('preloaded_owner', 'preloaded_owner.c',
  dependencies: owner_thread,
  link_args: '-Wl,--exclude-libs,ALL',
)
