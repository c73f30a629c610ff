driver_sources += files(
  'client.c', 'commands.c', 'eviction.c', 'lane.c', 'ledger.c', 'link.c', 'owner.c', 'peer.c',
  'protocol.c', 'relay.c', 'requests.c', 'vectors.c',
)
