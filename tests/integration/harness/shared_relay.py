"""One address by which several proxies reach a server, and the part of it that is one proxy's."""

import contextlib
import os
import socket
import struct
from pathlib import Path

from .proxy import Proxy
from .relay import Relay
from .wire import Peer


def sockets_of(pid: int) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return found


def far_end(near: socket.socket) -> str | None:
    """The other socket of an IPv4 connection on this machine, as /proc/PID/fd names it."""
    try:
        ends = near.getpeername(), near.getsockname()
    except OSError:
        return None
    entry = " ".join(
        "%08X:%04X" % (*struct.unpack("=I", socket.inet_aton(host)), port) for host, port in ends
    )
    # The table is read in pieces, and a change between two of them can hide a line.
    for _ in range(3):
        if rest := Path("/proc/net/tcp").read_text().partition(entry)[2]:
            return f"socket:[{rest.split(maxsplit=7)[6]}]"
    return None


class SharedRelay(Relay):
    """The methods of a relay act on every caller, and those of `of(proxy)` on that one alone.

    Neither ends what the other began. A pool that lists it keeps its default timeout.
    """

    waits_for_test = False

    def __init__(self, address: str, server: Peer) -> None:
        # By process, what is held: "requests" and "replies", or else "refused".
        self._faults: dict[int, set[str]] = {}
        self._near: dict[socket.socket, socket.socket] = {}  # by either end
        self._owners: dict[socket.socket, int] = {}  # of near ends, as far as anyone has asked
        self._far_ends: dict[socket.socket, str | None] = {}
        super().__init__(address, server)

    def of(self, proxy: Proxy) -> "Link":
        """Its present process. An upgrade keeps that, and a restart does not."""
        return Link(self, proxy.process.pid)

    def _claim(self, pid: int, callers: set[socket.socket]) -> set[socket.socket]:
        """Those that are that process's. Nobody looks until some process has a fault."""
        own = sockets_of(pid)
        for near in callers - self._owners.keys():
            if near not in self._far_ends:
                self._far_ends[near] = far_end(near)
            if self._far_ends[near] in own:
                self._owners[near] = pid
        return {near for near in callers if self._owners.get(near) == pid}

    def _set_faults(self, pid: int, faults: set[str]) -> None:
        with self._changed:
            self._faults.pop(pid, None)
            if faults:
                self._faults[pid] = faults
                self._claim(pid, self._callers)
            self._changed.notify_all()

    def _cut_process(self, pid: int) -> None:
        with self._changed:
            own = self._claim(pid, self._callers)
            for end in own | {end for end, near in self._near.items() if near in own}:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
                self._sockets.discard(end)
            self._changed.notify_all()

    def _has_fault(self, near: socket.socket, fault: str) -> bool:
        return fault in self._faults.get(self._owners.get(near, 0), ())

    def _join(self, near: socket.socket) -> None:
        with self._changed:
            for pid in self._faults:
                self._claim(pid, {near})
            if self._has_fault(near, "refused"):
                near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self._sockets.discard(near)
                self._callers.discard(near)
                near.close()
        if near.fileno() >= 0:
            super()._join(near)
        with self._changed:
            self._owners.pop(near, None)
            self._far_ends.pop(near, None)

    def _carry(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with self._changed:
            self._near[source] = source if direction == "requests" else sink
        super()._carry(source, sink, direction)
        with self._changed:
            del self._near[source]

    def _is_held(self, source: socket.socket, direction: str) -> bool:
        return super()._is_held(source, direction) or self._has_fault(self._near[source], direction)


class Link:
    """The connections of one process through a shared relay, both open and future."""

    def __init__(self, relay: SharedRelay, pid: int) -> None:
        self._relay = relay
        self._pid = pid

    def hold(self, requests: bool = True, replies: bool = True) -> None:
        """Delivers nothing more in those directions, not even a close."""
        directions = {"requests": requests, "replies": replies}
        self._relay._set_faults(self._pid, {name for name, is_on in directions.items() if is_on})

    def refuse(self) -> None:
        """Closes its connections. The listener is shared, so a new one is accepted, then reset."""
        with self._relay._changed:
            self._relay._set_faults(self._pid, {"refused"})
            self.cut()

    def cut(self) -> None:
        """Closes its connections at both ends and drops what was held. A hold stays on."""
        self._relay._cut_process(self._pid)

    def release(self) -> None:
        """Ends a hold or a refusal. What was held is delivered, even if its sender has left."""
        self._relay._set_faults(self._pid, set())
