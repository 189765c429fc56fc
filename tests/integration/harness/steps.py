"""Counts a proxy's round trips to its servers, with no clock."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from .proxy import Proxy
from .relay import Relay
from .waiting import PATIENCE, in_background, wait_until
from .wire import Client, Peer

# Looks in a row that must find everything asleep. They outlast the timers that batch requests.
QUIET_LOOKS = 5


class SteppedRelay(Relay):
    """While it is stepping, it keeps all replies until the next step."""

    def __init__(self, address: str, server: Peer) -> None:
        self.is_stepping = False
        self.kept: list[tuple[socket.socket, bytes]] = []
        self._keeping = threading.Lock()
        super().__init__(address, server)

    def deliver(self, count: int) -> None:
        """The first `count` of the pieces that it has kept."""
        with self._keeping:
            self._deliver(count)

    def stop_stepping(self) -> None:
        with self._keeping:
            self.is_stepping = False
            self._deliver(len(self.kept))

    def _deliver(self, count: int) -> None:
        replies: dict[socket.socket, bytes] = {}
        for sink, piece in self.kept[:count]:
            replies[sink] = replies.get(sink, b"") + piece
        del self.kept[:count]
        for sink, pieces in replies.items():
            with contextlib.suppress(OSError):
                sink.sendall(pieces)

    def _carry(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        if direction == "requests":
            return super()._carry(source, sink, direction)
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 16):
                with self._keeping:
                    self.kept.append((sink, piece))
                    if not self.is_stepping:
                        self._deliver(len(self.kept))
                self._has_carried_stats |= b"STAT pid " in piece
            sink.shutdown(socket.SHUT_WR)


def _is_asleep(pid: int) -> bool:
    """Whether no thread but the caller is running, or waiting for a processor or a disk."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            state = (thread / "stat").read_text().rpartition(")")[2].split()[0]
            if state in "RD" and int(thread.name) != threading.get_native_id():
                return False
    return True


def _settle(pids: Sequence[int], measure: Callable[[], object]) -> None:
    """A busy machine makes this slower, since a thread that it keeps waiting is not asleep."""
    looks: list[object] = []

    def is_quiet() -> bool:
        looks.append(measure())
        if not all(map(_is_asleep, pids)) or looks[-1] != looks[0]:
            looks.clear()
        return len(looks) >= QUIET_LOOKS

    wait_until(is_quiet, "the proxy and its servers to have nothing to do")


def count_round_trips(
    proxy: Proxy, relays: Sequence[SteppedRelay], requests: Sequence[tuple[Client, bytes]]
) -> tuple[int, list[bytes]]:
    """Sends each request from its client. Returns the steps that they took, and their replies."""
    pids = [proxy.process.pid, os.getpid(), *(relay.server.stat("pid") for relay in relays)]

    def kept() -> list[int]:
        return [len(relay.kept) for relay in relays]

    for relay in relays:
        relay.is_stepping = True
    try:
        for client, request in requests:
            client.send(request)
        reading = in_background(lambda: [client.reply() for client, _ in requests])
        steps = 0
        while True:
            wait_until(lambda: reading.done() or any(kept()), "a reply")
            _settle(pids, kept)
            if reading.done():
                return steps, reading.result(PATIENCE)
            steps += 1
            for relay, count in zip(relays, kept()):
                relay.deliver(count)
    finally:
        for relay in relays:
            relay.stop_stepping()
