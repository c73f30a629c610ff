# Only a real kernel pins memory, so test_vfio_driver.py runs this one, and only in the guest.
executable('on_linux', 'on_linux.c', dependencies: support)

# Likewise test_shared_card.py, since only a real kernel lets a card reach several processes.
executable('clients', 'clients.c', dependencies: [inbox, scene])
