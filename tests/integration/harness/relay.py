"""The network between a proxy and one server, which a test can partition."""

import contextlib
import socket
import threading
from collections.abc import Callable

from .proxy import Proxy
from .waiting import PATIENCE, in_background, wait_until
from .wire import Peer, dial, endpoint


class Relay(Peer):
    """List its `address` in place of the server's. While the server is down, it hangs up."""

    waits_for_test = True

    def __init__(self, address: str, server: Peer) -> None:
        self.address = address
        self.server = server
        self._changed = threading.Condition()
        self._holds = {"requests": False, "replies": False}
        self._held: dict[socket.socket, bytes] = {}
        self._sockets: set[socket.socket] = set()
        self._callers: set[socket.socket] = set()
        self._stalled: set[socket.socket] = set()
        self._trigger: bytes | None = None
        self._insertion: tuple[bytes, bytes] | None = None
        self._has_carried_stats = False
        self.listen()

    def listen(self) -> None:
        """Ends a refusal."""
        family, target = endpoint(self.address)
        self._listener = socket.create_server(target, family=family)
        self._accepting = in_background(self._accept)

    def hold(self, requests: bool = True, replies: bool = True) -> None:
        """Delivers nothing more in those directions, not even a close. It still accepts."""
        with self._changed:
            self._holds = {"requests": requests, "replies": replies}
            self._changed.notify_all()

    def stall(self, part: bytes) -> None:
        """Holds the requests of one connection: the next to carry `part`, from there on."""
        with self._changed:
            self._trigger = part

    def stop_at(self, part: bytes, action: Callable[[], object]) -> "Relay":
        """Runs `action`, and waits until the request with `part` that it causes has stalled."""
        self.stall(part)
        action()
        wait_until(lambda: self.is_holding(part), f"{part!r} on its way")
        return self

    def insert_before(self, part: bytes, request: bytes) -> None:
        """Has the server run a `noreply` request before the next one that starts with `part`."""
        self._insertion = part, request

    def interject(self, noise: bytes) -> None:
        """Sends `noise` back along the stalled connections, as if the server had."""
        with self._changed:
            for near in self._stalled:
                near.sendall(noise)

    def forget(self) -> None:
        """Stalls the connections that are open now, as a firewall does. New ones work."""
        with self._changed:
            self._stalled |= self._callers

    def refuse(self) -> None:
        """Refuses new connections, and closes those that are not stalled."""
        self._stop_listening()
        with self._changed:
            for near in self._callers - self._stalled:
                with contextlib.suppress(OSError):
                    near.shutdown(socket.SHUT_RDWR)

    def release(self, replies: bool = True) -> None:
        """Delivers what was held, late, even if its sender has left."""
        with self._changed:
            self._stalled.clear()
            self.hold(requests=False, replies=not replies)

    def cut(self) -> None:
        """Closes every connection at both ends and drops what was held. A hold stays on."""
        with self._changed:
            for end in self._sockets:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            self._sockets.clear()
            self._changed.notify_all()

    def wait_until_identified(self, proxy: Proxy) -> None:
        """Learning which process this is changes the routing. If a test held a request across that
        change, the next would wait for it. A reload queues behind it."""
        wait_until(lambda: self._has_carried_stats, "the proxy to ask for stats")
        proxy.wait_for_probes()
        proxy.reload()

    def held(self, part: bytes) -> bytes:
        """The first piece that some connection has waiting, if `part` is in it. Or else nothing."""
        with self._changed:
            return next((piece for piece in self._held.values() if part in piece), b"")

    def is_holding(self, part: bytes) -> bool:
        return bool(self.held(part))

    def close(self) -> None:
        self._stop_listening()
        self.cut()

    def _stop_listening(self) -> None:
        if self._accepting.done():
            return
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.result(PATIENCE)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                with self._changed:
                    self._sockets.add(near)
                    self._callers.add(near)
                in_background(self._join, near)

    def _join(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), dial(self.server.address) as far:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.settimeout(None)
            with self._changed:
                if near not in self._sockets:
                    return
                self._sockets.add(far)
            answering = in_background(self._carry, far, near, "replies")
            self._carry(near, far, "requests")
            answering.result()
            with self._changed:
                self._sockets.discard(far)
        with self._changed:
            self._sockets.discard(near)
            self._callers.discard(near)

    def _carry(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with contextlib.suppress(OSError):
            while True:
                piece = b""
                with contextlib.suppress(ConnectionError):
                    piece = source.recv(1 << 16)
                if not self._admit(source, piece, direction) or not piece:
                    break
                if direction == "requests" and self._insertion and self._insertion[0] in piece:
                    (part, request), self._insertion = self._insertion, None
                    piece = piece.replace(part, request + part, 1)
                sink.sendall(piece)
                if b"STAT pid " in piece:
                    self._has_carried_stats = True
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _is_held(self, source: socket.socket, direction: str) -> bool:
        return self._holds[direction] or source in self._stalled

    def _admit(self, source: socket.socket, piece: bytes, direction: str) -> bool:
        """Waits out a hold. False if the connection has been cut."""
        with self._changed:
            self._held[source] = piece
            if self._trigger and self._trigger in piece and source in self._callers:
                self._trigger = None
                self._stalled.add(source)
            while self._is_held(source, direction) and source in self._sockets:
                self._changed.wait()
            del self._held[source]
            return source in self._sockets
