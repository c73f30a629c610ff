foreach folder : [
  'support', 'layout', 'unit/util', 'unit/firmware', 'unit/transport', 'unit/wire',
  'unit/frontends', 'unit/hca', 'verbs', 'odp', 'interop', 'guest',
]
  subdir(folder)
endforeach
