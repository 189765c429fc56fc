"""A backend that a test plays by hand, for what a real memcached cannot be made to do."""

import contextlib
import queue
import socket
from dataclasses import dataclass

from .waiting import PATIENCE, in_background
from .wire import Peer, endpoint

# Which word of a request gives the length of its data block.
LENGTH_WORD = {b"ms": 2} | dict.fromkeys(b"set add replace append prepend cas".split(), 4)
# With no pid. Learning one changes the routing, and a reload would then wait for a held request.
STATS = b"STAT uptime 1\r\nEND\r\n"


@dataclass
class Request:
    """A request as it arrived, and the connection to answer it on."""

    line: bytes
    data: bytes
    connection: socket.socket

    def answer(self, reply: bytes) -> None:
        """Sends any bytes. Like a real server, it does not mind if the proxy has left."""
        with contextlib.suppress(ConnectionError):
            self.connection.sendall(reply)

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class Scripted(Peer):
    """Answers `version` and `stats`, which the proxy may send at any time, and no more."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.open_connections: set[socket.socket] = set()
        self._connections: list[socket.socket] = []
        self._requests: queue.Queue[Request] = queue.Queue()
        family, target = endpoint(address)
        self._listener = socket.create_server(target, family=family)
        self._accepting = in_background(self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._connections.append(connection)
                self.open_connections.add(connection)
                in_background(self._read, connection)

    def _read(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection.makefile("rb") as stream:
            for line in stream:
                words = line.split()
                position = LENGTH_WORD.get(words[0])
                data = stream.read(int(words[position]) + 2) if position else b""
                if words == [b"version"]:
                    connection.sendall(b"VERSION 1.6.18\r\n")
                elif words == [b"stats"]:
                    connection.sendall(STATS)
                else:
                    self._requests.put(Request(line, data, connection))
        self.open_connections.discard(connection)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def next_request(self) -> Request:
        return self._requests.get(timeout=PATIENCE)

    def is_idle(self) -> bool:
        """No request waits for `next_request`."""
        return self._requests.empty()

    def close(self) -> None:
        if self._accepting.done():
            return
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.result(PATIENCE)
        self._listener.close()
        for connection in self._connections:
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
