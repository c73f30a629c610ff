test('net-packets',
  executable('test_packets', 'test_packets.c', link_with: driver_lib, dependencies: [common, cmocka]),
  suite: 'unit',
)

test('net-clients',
  executable('test_clients', 'test_clients.c',
    dependencies: [driver, cmocka],
    link_args: '-Wl,--wrap=getsockopt',
  ),
  suite: ['unit', 'threads'],
  timeout: 120,
)

if get_option('fuzz')
  executable('fuzz_neighbors', 'fuzz_neighbors.c', link_with: driver_lib, dependencies: [common, fuzzer])
endif
