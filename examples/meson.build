# These know nothing of bareverbs: start them with `bareverbs run`.
executable('event_loop', 'event_loop.c', dependencies: [ibverbs, mlx5])
executable('rdma_write', 'rdma_write.c', dependencies: ibverbs)
executable('reused_buffer', 'reused_buffer.c', dependencies: ibverbs)
executable('udp_echo', 'udp_echo.c', dependencies: [ibverbs, mlx5])

mpi = dependency('ompi-c', required: false)
if mpi.found()
  executable('mpi_collectives', 'mpi_collectives.c', dependencies: mpi.as_system())
endif

# This one reads the counters of on-demand paging, so it links the library.
executable('odp_window', 'odp_window.c', dependencies: [bareverbs, ibverbs])
