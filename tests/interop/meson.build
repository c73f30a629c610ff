executable('ordeal', 'ordeal.c', '../support/sandbox.c',
  link_with: shared_library('last_words', 'last_words.c', include_directories: includes),
  dependencies: standalone,
)
executable('puppet', 'puppet.c', dependencies: standalone)
executable('waiting', 'waiting.c',
  link_with: shared_library('ucp-not', 'not_ucp.c', include_directories: includes),
  dependencies: [standalone, mlx5],
  export_dynamic: true,
)
subdir('soak')
