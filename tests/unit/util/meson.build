foreach name : ['memory', 'print', 'service', 'text', 'tree', 'undo']
  test('util-' + name, executable('test_' + name, 'test_' + name + '.c', dependencies: [common, cmocka]),
    suite: name in ['memory', 'service'] ? ['unit', 'threads'] : 'unit',
    timeout: 60,
  )
endforeach
