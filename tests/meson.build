foreach folder : [
  'support', 'layout', 'unit/util', 'unit/firmware', 'unit/transport', 'unit/wire',
  'unit/frontends', 'unit/hca', 'unit/verbs', 'verbs', 'odp', 'interop', 'guest',
]
  subdir(folder)
endforeach
