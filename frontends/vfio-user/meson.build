vfio_user_lib = static_library('vfio-user',
  files('commands.c', 'memory.c', 'message.c', 'server.c'),
  dependencies: model,
)
vfio_user = declare_dependency(link_with: vfio_user_lib, dependencies: model)
