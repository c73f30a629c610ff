executable('soak', 'soak.c', 'worker.c', '../../support/sandbox.c',
  dependencies: [bareverbs, standalone],
)
