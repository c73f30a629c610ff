transport_rig = static_library('transport-rig', 'rig.c', 'queues.c',
  link_with: firmware_board, dependencies: model)

foreach name : ['completions', 'hostile', 'keys', 'pacing', 'paging', 'recovery', 'rules', 'services',
                'trains']
  test('transport-' + name,
    executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: transport_rig, dependencies: [model, cmocka]),
    suite: 'unit', timeout: 120,
  )
endforeach

if get_option('fuzz')
  foreach name : ['fuzz_packets', 'fuzz_wqes']
    executable(name, name + '.c', link_with: transport_rig, dependencies: [model, fuzzer])
  endforeach
endif
