scene = declare_dependency(
  link_with: static_library('scene', 'scene.c', dependencies: support),
  dependencies: support,
)

# These take the device as they find it, so they are repeated on each bus and link type.
foreach name : [
  'atomic', 'cq', 'device', 'devx', 'domain', 'errors', 'events', 'fork', 'indirect', 'newer',
  'multicast', 'manners', 'pinning', 'post', 'protection', 'qp', 'region', 'scale', 'sloppy', 'srq', 'threads',
  'transfer', 'unreliable', 'window',
]
  test(name, executable(name, name + '.c', dependencies: scene),
    suite: name in ['events', 'threads'] ? ['verbs', 'threads'] : 'verbs',
    timeout: 300,
  )
endforeach

# These choose their own link type and faults.
foreach name : ['administrator', 'found', 'roce', 'subnet']
  test(name, executable(name, name + '.c', dependencies: scene), suite: 'unit', timeout: 300)
endforeach
failure = executable('failure', 'failure.c', dependencies: scene)
test('failure', failure, suite: 'unit', timeout: 300)
test('failure-on-vfio', cli,
  args: ['run', '--device', '0000:ff:00.0', '--', failure, 'a_*'],
  suite: 'unit',
  timeout: 300,
)

random = executable('random', 'random.c', '../transports/inbox.c', dependencies: scene)
test('random', random, args: 'on_a_sound_link', suite: 'verbs', timeout: 300)
test('random-faults', random, args: 'with_faults_*', suite: 'unit', timeout: 300)

subdir('provider')
foreign = executable('foreign', 'foreign.c', 'scene.c',
  link_with: [support_lib, libbareverbs, provider],
  dependencies: [helpers.partial_dependency(includes: true), cmocka],
)
test('foreign', foreign, suite: 'unit')
