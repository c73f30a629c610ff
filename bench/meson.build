# The tests' helpers, without cmocka and without the driver.
support_folder = meson.project_source_root() / 'tests/support'
helper_sources = []
foreach name : ['pair.c', 'pattern.c', 'rendezvous.c', 'rig.c', 'work.c']
  helper_sources += support_folder / name
endforeach
helpers = declare_dependency(
  link_with: static_library('helpers', helper_sources, include_directories: includes),
  include_directories: includes,
  dependencies: ibverbs,
)
standalone = declare_dependency(sources: support_folder / 'exit.c', dependencies: helpers)

# It links the system's libraries only: each sample preloads the stack that it measures.
bench_sources = files('main.c', 'report.c', 'sample.c', 'data.c', 'scale.c', 'guest.c')
bench_sources += files('events.c', 'programs.c', 'sharing.c')
foreach name : ['control.c', 'odp.c', 'udp.c']
  if import('fs').exists(name)
    bench_sources += files(name)
  endif
endforeach

# Only the tests need librdmacm's headers, so a plain build may lack these rows.
rdmacm = dependency('librdmacm', required: get_option('tests'))
cm_calls = declare_dependency()
if rdmacm.found()
  cm_calls = declare_dependency(
    link_with: static_library('cm_calls', '../tests/cm/calls.c', dependencies: [helpers, rdmacm]),
    dependencies: rdmacm,
  )
  bench_sources += files('connections.c')
  executable('connection_rate', 'connection_rate.c', dependencies: [standalone, cm_calls])
endif
bench = executable('bench', bench_sources,
  c_args: '-DSOURCE_FOLDER="@0@"'.format(meson.project_source_root()),
  dependencies: [standalone, common, cm_calls, mlx5],
)
executable('hotpath', 'hotpath.c', dependencies: standalone)
executable('hotpath_raw', 'hotpath_raw.c', '../tests/packets/port.c',
  dependencies: [standalone, mlx5],
)

# Preloaded, it makes a program the client of a shared card.
owner_thread = declare_dependency(
  link_with: static_library('owner_thread', '../tests/share/owner_thread.c', dependencies: driver),
  dependencies: driver,
)
preloaded_owner = shared_library('preloaded_owner', '../tests/share/preloaded_owner.c',
  dependencies: owner_thread,
  link_args: '-Wl,--exclude-libs,ALL',
)
