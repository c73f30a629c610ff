# The driver is linked in, and --stock preloads only the emulated /dev/vfio.
foreach name : ['owner', 'clients', 'xrc']
  program = executable('test_' + name,
    'test_' + name + '.c', 'stage.c', '../verbs/scene.c', '../support/fail.c',
    dependencies: [owner_thread, bareverbs_static, inbox, helpers, mlx5, cmocka],
  )
  test('share-' + name, cli,
    args: ['run', '--stock', '--', 'env', 'BAREVERBS_DEVICE=0000:ff:00.0', program],
    depends: vfio_preload,
    suite: name == 'owner' ? 'unit' : ['unit', 'threads'],
    timeout: 300,
  )
endforeach

if get_option('fuzz')
  executable('fuzz_share', 'fuzz_share.c',
    dependencies: [fuzzer, driver],
    link_args: ['-Wl,--wrap=log_line', '-Wl,--wrap=vfio_descriptors'],
  )
endif
