inbox = declare_dependency(
  link_with: static_library('inbox', 'inbox.c', dependencies: helpers),
)

both = executable('both', 'both.c', dependencies: [inbox, scene])
foreach transport : ['xrc', 'dc']
  test(transport + '-common', both, args: transport, suite: 'verbs', timeout: 300)
  test('odp-' + transport, both, args: [transport, 'odp'], suite: 'verbs', timeout: 300)
endforeach

foreach name : ['xrc', 'dc', 'device_memory']
  program = executable(name, name + '.c', dependencies: [inbox, scene])
  test(name.replace('_', '-'), program, suite: 'verbs', timeout: 300)
  if name == 'dc'
    test('dc-faults', program, args: '--faults', suite: 'unit', timeout: 300)
    test('odp-dc-abandoned', program, args: '--odp', suite: 'verbs', timeout: 300)
  endif
endforeach

# It links the system's libraries only, so that it runs on Linux's driver too.
executable('exchange_transports', 'exchange.c', dependencies: [inbox, standalone, mlx5])

test('transport-packets',
  executable('packets', 'packets.c', link_with: transport_rig, dependencies: [model, cmocka]),
  suite: 'unit',
  timeout: 300,
)
