model_sources += files(
  'card.c', 'disturb.c', 'engine.c', 'faults.c', 'headers.c', 'model.c',
  'fw/caps.c', 'fw/counters.c', 'fw/dispatch.c', 'fw/eq.c', 'fw/function.c', 'fw/health.c', 'fw/mad.c',
  'fw/mailbox.c', 'fw/objects.c', 'fw/page_requests.c', 'fw/pages.c', 'fw/port.c', 'fw/queue.c',
  'fw/nic_vport.c', 'fw/registers.c', 'fw/vport.c', 'fw/device_memory.c', 'fw/general_objects.c',
  'pci/bar.c', 'pci/config.c', 'pci/msix.c', 'pci/shadow.c',
)
