"""A relay that makes a server slow."""

import contextlib
import socket
import time
from queue import SimpleQueue

from harness import in_background
from harness.wire import dial, endpoint

Line = SimpleQueue[tuple[float, bytes]]  # pieces, with when each is due; an empty one is the last


class Distance:
    """Each byte of a request arrives `delay` seconds late, however many others are on their way."""

    def __init__(self, address: str, server: str, delay: float) -> None:
        self.address = address
        self.delay = delay
        self._server = server
        family, target = endpoint(address)
        self._listener = socket.create_server(target, family=family)
        in_background(self._accept)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                in_background(self._join, self._listener.accept()[0])

    def _join(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), dial(self._server) as far:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.settimeout(None)
            line: Line = SimpleQueue()
            jobs = in_background(self._deliver, line, far), in_background(self._answer, far, near)
            with contextlib.suppress(OSError):
                while piece := near.recv(1 << 20):
                    line.put((time.monotonic() + self.delay, piece))
            line.put((0, b""))
            for job in jobs:
                job.result()

    @staticmethod
    def _deliver(line: Line, far: socket.socket) -> None:
        with contextlib.suppress(OSError):
            for due, piece in iter(line.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                far.sendall(piece)
            far.shutdown(socket.SHUT_WR)

    @staticmethod
    def _answer(far: socket.socket, near: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while piece := far.recv(1 << 20):
                near.sendall(piece)
        for end in near, far:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
