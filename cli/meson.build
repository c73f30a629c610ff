cli_sources = files(
  'bind.c', 'card.c', 'doctor.c', 'info.c', 'list.c', 'main.c', 'options.c', 'report.c', 'run.c',
  'serve.c',
)
cli_args = ['-DLIBDIR="../@0@"'.format(get_option('libdir'))]
if is_variable('bareverbs_static')
  cli_sources += files('demo.c', 'endpoint.c', 'selftest.c', 'trials.c')
  cli_args += '-DHAVE_VERBS'
endif

cli = executable('bareverbs', cli_sources,
  c_args: cli_args,
  dependencies: [get_variable('bareverbs_static', driver), vfio_user, ibverbs, dependency('json-c')],
  install: true,
)
