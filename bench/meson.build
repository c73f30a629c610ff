# The tests' helpers, without cmocka and without the driver.
helper_sources = []
foreach name : ['pair.c', 'pattern.c', 'rendezvous.c', 'rig.c', 'work.c']
  helper_sources += meson.project_source_root() / 'tests/support' / name
endforeach
helpers = declare_dependency(
  link_with: static_library('helpers', helper_sources, include_directories: includes),
  include_directories: includes,
  dependencies: ibverbs,
)

# It links the system's libraries only: each sample preloads the stack that it measures.
bench_sources = files('main.c', 'report.c', 'sample.c')
foreach name : ['control.c', 'odp.c', 'udp.c']
  if import('fs').exists(name)
    bench_sources += files(name)
  endif
endforeach
bench = executable('bench', bench_sources, dependencies: [helpers, common, mlx5])
