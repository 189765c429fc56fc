"""Times each server from outside the proxy, to tell a busy machine from a timeout of its making."""

import contextlib
import threading
from collections import deque
from typing import NamedTuple

from cast import Node
from harness import Client, in_background
from history import History

PAUSE = 0.05


class Stall(NamedTuple):
    start: float
    end: float
    delay: float  # the part of it that was meant


class Witness:
    """Asks one server for its version again and again, by the way that the proxies take."""

    def __init__(self, node: Node, history: History, stop: threading.Event) -> None:
        self._node = node
        self._history = history
        self._stop = stop
        self._stalls: deque[Stall] = deque(maxlen=1000)
        self._asking = 0.0, 0.0  # since when, and with what delay
        in_background(self._run)

    def _run(self) -> None:
        while not self._stop.wait(PAUSE):
            self._asking = self._history.now(), self._node.delay
            with contextlib.suppress(OSError), Client(self._node.address) as client:
                while self._ask(client) and not self._stop.wait(PAUSE):
                    pass

    def _ask(self, client: Client) -> bool:
        """The pause is timed too, since the relays stall when this process does."""
        delay = self._node.delay
        client.send(b"version\r\n")
        has_answered = bool(client.line())
        stall = self._so_far(delay)
        if stall.end - stall.start > 2 * PAUSE:
            self._stalls.append(stall)
        self._asking = stall.end, self._node.delay
        return has_answered

    def _so_far(self, delay: float = 0) -> Stall:
        start, earlier_delay = self._asking
        return Stall(start, self._history.now(), max(delay, earlier_delay, self._node.delay))

    def first_stall(self, since: float, timeout: float) -> float | None:
        """When the server first took a third of the time that it had to spare, if it did."""
        starts = [
            start
            for start, end, delay in (self._so_far(), *self._stalls.copy())
            if end > since and end - start - PAUSE - delay > (timeout - delay) / 3
        ]
        return min(starts, default=None)
