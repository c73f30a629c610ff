cli_sources = files('card.c', 'main.c', 'options.c', 'run.c')
cli_args = ['-DLIBDIR="../@0@"'.format(get_option('libdir'))]
cli_dependencies = [driver]
if import('fs').exists('serve.c')
  cli_sources += files('serve.c')
  cli_args += '-DHAVE_SERVE'
  cli_dependencies += vfio_user
endif

cli = executable('bareverbs', cli_sources,
  c_args: cli_args,
  dependencies: cli_dependencies,
  install: true,
)
