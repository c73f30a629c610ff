model_sources += files(
  'capture.c', 'fabric.c', 'frame.c', 'inbox.c', 'netdev.c', 'ring.c', 'udp.c',
)
