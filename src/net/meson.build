sources += files('linger.c', 'loop.c', 'mailbox.c', 'resolver.c', 'socket.c', 'stream.c')
