model_sources += files(
  'access.c',
  'buffer.c',
  'mkey.c',
  'mmu.c',
  'registry.c',
  'umr.c',
)
