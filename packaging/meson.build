# The paths are relative to the file itself, so that the installed tree can be moved.
up = []
foreach part : get_option('libdir').split('/')
  up += '..'
endforeach
configure_file(
  input: 'bareverbs.pc.in',
  output: 'bareverbs.pc',
  configuration: {
    'version': meson.project_version(),
    'up': '/'.join(up),
    'libdir': get_option('libdir'),
    'includedir': get_option('includedir'),
  },
  install_dir: get_option('libdir') / 'pkgconfig',
)

install_headers('../include/bareverbs.h')
install_man('../man/bareverbs.1', '../man/bareverbs.3')
install_data('completion.bash',
  rename: 'bareverbs',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
install_data('bareverbs-share@.service', install_dir: 'lib/systemd/system')
