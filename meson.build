project('bareverbs', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'libdir=lib'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DBAREVERBS_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden',
  '-ftls-model=initial-exec',
  '-fno-tree-slp-vectorize', # packing a WQE's words through vector registers slows a post
  '-Wno-unused-parameter', '-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wvla',
  language: 'c',
)

includes = include_directories('.', 'common', 'driver', 'include')
threads = dependency('threads')
ibverbs = dependency('libibverbs')
mlx5 = dependency('libmlx5')

# The third part of a library's version is rdma-core's release.
oldest_rdma_core = 44
rdma_core = ibverbs.version().split('.').get(2, '0').to_int()
if rdma_core < oldest_rdma_core
  error('bareverbs needs rdma-core @0@ or later, and this is @1@'.format(oldest_rdma_core, rdma_core))
endif

deflate = dependency('libdeflate')
backtrace = cc.find_library('backtrace') # gcc has it, and it is linked statically
cmocka = dependency('cmocka', required: get_option('tests'))

fuzzer = declare_dependency(link_args: '-fsanitize=fuzzer')
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

# Each folder adds its files to one of these.
common_sources = []
model_sources = []
driver_sources = []

subdir('common/util')
subdir('common/prm')
subdir('common/check')
subdir('common/hooks')
common_lib = static_library('common', common_sources, include_directories: includes)
common = declare_dependency(link_with: common_lib, include_directories: includes,
  dependencies: [threads, backtrace])

foreach folder : ['model', 'model/check', 'model/eth', 'model/mmu', 'model/queue', 'model/transport', 'model/wire', 'model/host']
  subdir(folder)
endforeach
model_lib = static_library('model', model_sources, dependencies: [common, deflate])
model = declare_dependency(link_with: model_lib, dependencies: [common, deflate])

foreach folder : ['driver/bus', 'driver/hca', 'driver/share', 'driver/odp', 'driver/net', 'driver/verbs', 'driver/cm']
  subdir(folder)
endforeach
driver_lib = static_library('driver', driver_sources, dependencies: common)

# The driver as programs get it: with the bus that leads to a model in the same process.
subdir('frontends/embedded')
driver = declare_dependency(link_with: [driver_lib, embedded_lib], dependencies: model)

foreach folder : ['driver/abi', 'frontends/preload', 'frontends/vfio-user', 'cli', 'examples', 'bench', 'packaging']
  subdir(folder)
endforeach
alias_target('product', cli, libbareverbs, vfio_preload)
if cmocka.found()
  subdir('tests')
endif
