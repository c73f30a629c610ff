foreach name, suites : {
  'guard': ['unit'],
  'iommu': ['unit'],
  'frame': ['unit'],
  'ring': ['unit'],
  'fabric': ['unit', 'threads'],
  'idle': ['unit'],
  'udp': ['unit'],
  'tap': ['unit'],
  'places': ['unit'],
  'host': ['unit', 'threads'],
}
  test('wire-' + name,
    executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [model, cmocka]),
    suite: suites,
    timeout: 120,
  )
endforeach

if get_option('fuzz')
  executable('fuzz_wire', 'fuzz_wire.c', dependencies: [fuzzer, model])
endif
