rig_sources = files('rig.c')
foreach name : ['emulation', 'rules']
  test('vfio-' + name,
    executable('test_' + name, 'test_' + name + '.c', rig_sources,
      link_with: vfio_preload,
      dependencies: [common, cmocka],
    ),
    suite: 'unit', timeout: 120,
  )
endforeach

# The same cases with nothing emulated: tests/guest holds the real kernel to them.
executable('test_rules_on_linux', 'test_rules.c', rig_sources, dependencies: [common, cmocka])

test('vfio-user',
  executable('test_vfio_user', 'test_vfio_user.c', dependencies: [vfio_user, cmocka]),
  suite: ['unit', 'threads'], timeout: 120,
)
