foreach name : ['memory', 'print', 'text', 'tree', 'undo']
  test('util-' + name, executable('test_' + name, 'test_' + name + '.c', dependencies: [common, cmocka]),
    suite: name == 'memory' ? ['unit', 'threads'] : 'unit',
    timeout: 60,
  )
endforeach
