test('inet', executable('inet', 'inet.c', dependencies: [driver, cmocka]), suite: 'unit')

other_cards = executable('other_cards', 'other_cards.c',
  link_args: ['-Wl,--wrap=hca_open', '-Wl,--wrap=hca_exec'],
  link_with: support_lib,
  dependencies: [bareverbs_static, helpers, cmocka],
)
test('other_cards', other_cards, suite: 'unit')

foreach name, wrapped : {'card_sees': ['eq_pop', 'hca_exec', 'hca_exec_ring'], 'bursts': ['eq_pop']}
  program = executable(name, name + '.c', '../../support/fail.c',
    link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
    dependencies: [bareverbs_static, helpers, cmocka],
  )
  test(name, program, suite: 'unit', timeout: 300)
endforeach

spare_keys = executable('spare_keys', 'spare_keys.c', '../../support/fail.c',
  link_args: ['-Wl,--wrap=hca_open', '-Wl,--wrap=hca_exec'],
  dependencies: [bareverbs_static, helpers, cmocka],
)
test('spare-keys', spare_keys, suite: ['unit', 'threads'], timeout: 300)
