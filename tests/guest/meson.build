# Only a real kernel pins memory, so test_vfio_driver.py runs this one, and only in the guest.
executable('on_linux', 'on_linux.c', dependencies: support)
