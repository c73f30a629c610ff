spy_args = []
foreach name : [
  'hca_open', 'hca_close', 'slot_run', 'slot_recover', 'eq_create', 'eq_destroy', 'eq_pop',
  'eq_arm', 'bus_read32', 'dma_alloc', 'dma_alloc_at', 'dma_borrow', 'dma_borrow_at', 'dma_free',
  'dma_free_at', 'heap_alloc', 'eventfd', 'ioctl', 'madvise', 'mmap64', 'open64', 'pread64',
  'pthread_create', 'pwrite64', 'readlink', 'sysconf',
]
  spy_args += '-Wl,--wrap=' + name
endforeach

# The driver is linked in, so that the spy can stand between its files.
spy = declare_dependency(
  link_whole: static_library('spy', 'spy.c', dependencies: common),
  link_args: spy_args,
  dependencies: driver,
)
lab = declare_dependency(
  link_with: static_library('lab', 'lab.c', '../../support/fail.c', dependencies: [common, cmocka]),
  dependencies: [spy, helpers, cmocka],
)

test('hca-space', executable('test_space', 'test_space.c', dependencies: lab), suite: 'unit')
test('hca-trace', executable('test_trace', 'test_trace.c', dependencies: lab), suite: 'unit')

programs = {}
foreach name : ['bus', 'commands', 'health', 'lifecycle', 'pages']
  programs += {name: executable('test_' + name, 'test_' + name + '.c', dependencies: lab)}
endforeach
programs += {
  'regions': executable('test_regions', 'test_regions.c',
    dependencies: [bareverbs_static, lab],
    link_args: '-Wl,--wrap=hca_exec',
  ),
  'failures': executable('test_failures', 'test_failures.c', 'workload.c',
    dependencies: [bareverbs_static, lab, mlx5],
  ),
}

# --stock preloads only the emulated /dev/vfio, which the program's own driver then opens.
foreach name, program : programs
  suites = name in ['commands', 'pages'] ? ['unit', 'threads'] : ['unit']
  test('hca-' + name, program, suite: suites, timeout: 300)
  test('hca-' + name + '-vfio', cli,
    args: ['run', '--stock', '--', 'env', 'BAREVERBS_DEVICE=0000:ff:00.0', program],
    depends: vfio_preload,
    suite: suites,
    timeout: 300,
  )
endforeach

storm = executable('test_storm', 'test_storm.c', dependencies: support)
test('hca-storm', storm, suite: ['unit', 'threads'], timeout: 300)
test('hca-storm-vfio', cli,
  args: ['run', '--device', '0000:ff:00.0', '--', storm],
  depends: vfio_preload,
  suite: ['unit', 'threads'],
  timeout: 300,
)

if get_option('fuzz')
  foreach name : ['fuzz_events', 'fuzz_replies']
    executable(name, name + '.c', 'workload.c',
      dependencies: [fuzzer, bareverbs_static, spy, mlx5],
      link_args: '-Wl,--wrap=log_line',
    )
  endforeach
endif

test('bus-windows',
  executable('test_windows', 'test_windows.c', link_with: driver_lib, dependencies: [common, cmocka]),
  suite: 'unit',
)
