model_sources += files(
  'congestion.c',
  'cq.c',
  'doorbell.c',
  'owner.c',
  'receive_ring.c',
  'send_ring.c',
  'srq.c',
  'timer.c',
)
