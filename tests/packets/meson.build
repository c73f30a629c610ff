# It chooses its own link type, and carries the driver so as to stand in for a card that needs
# headers inline.
packets = executable('packets', 'packets.c', 'port.c',
  link_with: support_lib,
  dependencies: [bareverbs_static, helpers, mlx5, cmocka, threads],
)
test('packets', cli,
  args: ['run', '--link', 'roce', '--device', '0000:ff:00.0', '--', packets],
  suite: 'unit',
  timeout: 300,
)
