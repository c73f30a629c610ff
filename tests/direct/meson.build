direct = declare_dependency(
  link_with: static_library('direct', 'direct.c', dependencies: scene),
  dependencies: scene,
)

foreach name : ['completions', 'payloads', 'requests', 'notices']
  test('direct-' + name, executable('direct_' + name, name + '.c', dependencies: direct),
    suite: name == 'notices' ? ['verbs', 'threads'] : 'verbs',
    timeout: 300,
  )
endforeach

test('odp-devx', executable('direct_queues', 'queues.c', '../transports/inbox.c', dependencies: direct),
  suite: 'verbs',
  timeout: 300,
)
