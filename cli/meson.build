cli = executable('bareverbs',
  files(
    'bind.c', 'card.c', 'demo.c', 'doctor.c', 'endpoint.c', 'info.c', 'list.c', 'main.c',
    'options.c', 'report.c', 'selftest.c', 'serve.c', 'session.c', 'share.c', 'share_netdev.c', 'trials.c',
    'fabric.c', 'fabric_show.c', 'roster.c',
    'env.c', 'judge.c', 'keeper.c', 'run.c', 'run_file.c',
  ),
  c_args: '-DLIBDIR="../@0@"'.format(get_option('libdir')),
  dependencies: [bareverbs_static, vfio_user, ibverbs, dependency('json-c')],
  install: true,
)
