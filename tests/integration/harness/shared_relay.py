"""One address by which several proxies reach a server, and the part of it that is one proxy's."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterable

from .proxy import Proxy
from .relay import Relay
from .wire import Peer

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST = 4, 20, 1
HEADER_SIZE, INODE_OFFSET = 16, 68
ANY = -1  # state, or cookie


def sockets_of(pid: int) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return found


def far_end(near: socket.socket) -> str | None:
    """The other socket of an IPv4 connection on this machine, as /proc/PID/fd names it.

    It asks the kernel as `ss` does, since /proc/net/tcp is slow to read. See sock_diag(7).
    """
    try:
        (host, port), (own_host, own_port) = near.getpeername(), near.getsockname()
    except OSError:
        return None
    query = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, ANY)
    hosts = socket.inet_aton(host), socket.inet_aton(own_host)
    query += struct.pack("!HH16s16sIq", port, own_port, *hosts, 0, ANY)
    header = struct.pack("=IHH8x", HEADER_SIZE + len(query), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + query)
        reply = kernel.recv(1024)
    if struct.unpack_from("=H", reply, 4) != (SOCK_DIAG_BY_FAMILY,):
        return None
    return "socket:[%d]" % struct.unpack_from("=I", reply, HEADER_SIZE + INODE_OFFSET)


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
        super().__init__(address, server)

    def of(self, proxy: Proxy) -> "Link":
        """Its present process. An upgrade keeps that, and a restart does not."""
        return Link(self, proxy.process.pid)

    def _claim(self, pids: Iterable[int], callers: set[socket.socket]) -> None:
        """Finds which of them those processes own. It takes the lock only for a moment, since
        other processes' traffic needs that."""
        unknown = {far_end(near): near for near in callers if near not in self._owners}
        for pid in pids if unknown else ():
            own = sockets_of(pid)
            with self._changed:
                for name, near in unknown.items():
                    if name in own and near in self._callers:
                        self._owners[near] = pid

    def _claim_all(self, pid: int) -> None:
        with self._changed:
            callers = set(self._callers)
        self._claim([pid], callers)

    def _set_faults(self, pid: int, faults: set[str]) -> None:
        with self._changed:
            self._faults.pop(pid, None)
            if faults:
                self._faults[pid] = faults
            self._changed.notify_all()
        if faults:
            self._claim_all(pid)

    def _cut_process(self, pid: int) -> None:
        self._claim_all(pid)
        with self._changed:
            own = {near for near, owner in self._owners.items() if owner == pid}
            for end in own | {end for end, near in self._near.items() if near in own}:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
                self._sockets.discard(end)
            self._changed.notify_all()

    def _has_fault(self, near: socket.socket, fault: str) -> bool:
        return fault in self._faults.get(self._owners.get(near, 0), ())

    def _join(self, near: socket.socket) -> None:
        if pids := list(self._faults):
            self._claim(pids, {near})
        with self._changed:
            if self._has_fault(near, "refused"):
                near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self._sockets.discard(near)
                self._callers.discard(near)
                near.close()
        if near.fileno() >= 0:
            super()._join(near)
        with self._changed:
            self._owners.pop(near, None)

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
        self._relay._set_faults(self._pid, {"refused"})
        self.cut()

    def cut(self) -> None:
        """Closes its connections at both ends and drops what was held. A hold stays on."""
        self._relay._cut_process(self._pid)

    def release(self) -> None:
        """Ends a hold or a refusal. What was held is delivered, even if its sender has left."""
        self._relay._set_faults(self._pid, set())
