driver_sources += files(
  'address.c', 'bind.c', 'commands.c', 'connection.c', 'exchange.c', 'forward.c', 'gsi.c', 'id.c',
  'mad.c', 'multicast.c', 'peer.c', 'port.c', 'qp_attr.c', 'query.c', 'receive.c', 'route.c',
  'serve.c',
)
