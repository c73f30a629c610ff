ethernet_nic = static_library('ethernet-nic', 'nic.c', link_with: transport_rig, dependencies: model)

foreach name : ['frames', 'port', 'steering']
  test('ethernet-' + name,
    executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: ethernet_nic, dependencies: [model, cmocka]),
    suite: 'unit', timeout: 120,
  )
endforeach

if get_option('fuzz')
  executable('fuzz_frames', 'fuzz_frames.c', link_with: ethernet_nic, dependencies: [model, fuzzer])
endif
