abi_sources = files(
  'device.c', 'devx.c', 'devx_events.c', 'fork.c', 'memory.c', 'newer.c', 'query.c', 'queues.c',
  'imports.c', 'packets.c', 'rdmacm.c', 'system.c', 'transports.c', 'ucx.c',
  'unsupported.c',
)

# These are only for programs that do not know of the driver, so only the shared object has them.
interposer_sources = libc_hooks + files(
  'loader.c', 'madvise.c', 'netlink.c', 'passthrough.c', 'paths.c',
  '../sysfs/attributes.c', '../sysfs/door.c', '../sysfs/view.c',
)

abi_lib = static_library('abi', abi_sources, dependencies: driver)

libbareverbs = shared_library('bareverbs', interposer_sources,
  link_whole: abi_lib,
  dependencies: driver,
  # It owns threads and a signal handler, so it must outlive any dlclose(). It calls itself directly.
  # Binding a symbol at its first use would take kilobytes of the caller's stack.
  # Only --check unwinds stacks, so no other run should load libgcc_s for that.
  link_args: ['-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions', '-Wl,-z,now', '-static-libgcc',
              '-Wl,--exclude-libs,libbacktrace.a'],
  version: meson.project_version(),
  soversion: 0,
  install: true,
)

# For programs that link the driver ahead of libibverbs, as users may.
bareverbs = declare_dependency(link_with: libbareverbs, include_directories: includes)

# For programs that carry the driver inside them, and may reach below verbs.
bareverbs_static = declare_dependency(link_whole: abi_lib, dependencies: driver)
