firmware_board = static_library('firmware-board', 'board.c', dependencies: model)

foreach name : ['bus', 'commands', 'events', 'faults', 'function', 'pages', 'port']
  test('firmware-' + name,
    executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: firmware_board, dependencies: [model, cmocka]),
    suite: 'unit', timeout: 120,
  )
endforeach

if get_option('fuzz')
  executable('fuzz_commands', 'fuzz_commands.c',
    link_with: firmware_board, dependencies: [model, fuzzer])
endif

# For tests/guest/test_kernel_driver.py.
executable('window_on_demand', 'window_on_demand.c', dependencies: standalone)
