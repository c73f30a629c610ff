model_sources += files(
  'capture.c', 'fabric.c', 'frame.c', 'mailbox.c', 'netdev.c', 'ring.c', 'udp.c',
)
