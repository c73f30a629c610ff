foreach name : ['devx_undo', 'inet']
  test(name, executable(name, name + '.c', dependencies: [driver, cmocka]), suite: 'unit')
endforeach
