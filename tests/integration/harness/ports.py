"""Loopback ports that no other test process uses.

They lie below the kernel's ephemeral range, so no outgoing connection takes the port of a
server that is down for a moment. A process owns a block while it listens on its first port.
"""

import itertools
import socket

FIRST, LAST, BLOCK = 20000, 32000, 250


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


class Ports:
    def __enter__(self) -> "Ports":
        for base in range(FIRST, LAST, BLOCK):
            try:
                self._claim = socket.create_server(("127.0.0.1", base))
            except OSError:
                continue
            self._ports = itertools.cycle(range(base + 1, base + BLOCK))
            return self
        raise RuntimeError(f"every block of ports from {FIRST} to {LAST} is taken")

    def __exit__(self, *_: object) -> None:
        self._claim.close()

    def take(self) -> int:
        return next(filter(_is_free, itertools.islice(self._ports, BLOCK)))
