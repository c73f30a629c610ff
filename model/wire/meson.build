model_sources += files(
  'capture.c', 'frame.c', 'netdev.c', 'places.c', 'tap.c', 'udp.c', 'udp_receive.c', 'udp_send.c',
)
model_sources += files('directory.c', 'fabric.c', 'fabric_addresses.c', 'fabric_send.c', 'peer.c', 'ring.c', 'slot.c', 'switch.c')
model_sources += files('visit.c')
