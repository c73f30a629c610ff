support_lib = static_library('support', 'fail.c', dependencies: [helpers, cmocka])

# The driver comes ahead of the system's libraries, as in a user's program.
support = declare_dependency(
  link_with: support_lib,
  dependencies: [bareverbs, helpers, mlx5, cmocka, threads],
)

exchange = executable('exchange', 'exchange.c', dependencies: standalone)
executable('group', 'group.c', dependencies: standalone)
