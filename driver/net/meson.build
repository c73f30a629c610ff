driver_sources += files(
  'flow.c', 'frames.c', 'neighbors.c', 'net.c', 'packets.c', 'queues.c', 'responder.c', 'settings.c',
  'tables.c', 'vport.c',
)
