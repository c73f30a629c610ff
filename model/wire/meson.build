model_sources += files('fabric.c', 'mailbox.c', 'ring.c')
