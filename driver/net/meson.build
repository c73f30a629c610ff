driver_sources += files(
  'client.c', 'flow.c', 'frames.c', 'neighbors.c', 'net.c', 'packets.c', 'queues.c', 'responder.c',
  'serve.c', 'settings.c', 'tables.c', 'vport.c',
)
