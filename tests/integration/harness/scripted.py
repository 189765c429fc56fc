"""A backend that a test plays by hand, for what a real memcached cannot be made to do."""

import contextlib
import itertools
import queue
import socket
import threading
from dataclasses import dataclass
from typing import NamedTuple

from .waiting import PATIENCE, in_background
from .wire import RESERVED, Peer, block_size, endpoint

# With no pid. Learning one changes the routing, and a reload would then wait for a held request.
STATS = b"STAT uptime 1\r\nEND\r\n"
SETTINGS = (
    b"STAT maxbytes 67108864\r\nSTAT maxconns 1024\r\nSTAT evictions on\r\n"
    b"STAT cas_enabled yes\r\nSTAT auth_enabled_sasl no\r\nSTAT auth_enabled_ascii no\r\n"
    b"STAT item_size_max 1048576\r\nSTAT lru_crawler yes\r\nSTAT flush_enabled yes\r\n"
    b"STAT dump_enabled yes\r\nEND\r\n"
)
ANSWERS = {
    b"version": b"VERSION 1.6.18\r\n",
    b"stats": STATS,
    b"stats settings": SETTINGS,
    b"stats slabs": b"END\r\n",
    b"stats items": b"END\r\n",
}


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


class Item(NamedTuple):
    flags: bytes
    block: bytes
    cas: bytes


class OwnItems:
    """Just enough of a cache for the items that mcring keeps for itself. They never expire."""

    def __init__(self) -> None:
        self.items: dict[bytes, Item] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def answer(self, words: list[bytes], data: bytes) -> bytes | None:
        """None unless the request is a classic command on such a key."""
        if len(words) < 2 or not words[1].startswith(RESERVED):
            return None
        with self._lock:
            if words[0] in (b"get", b"gets"):
                return b"".join(self._read(words[0], key) for key in words[1:]) + b"END\r\n"
            reply = self._change(words, data)
        return b"" if reply and words[-1] == b"noreply" else reply

    def _read(self, verb: bytes, key: bytes) -> bytes:
        if not (item := self.items.get(key)):
            return b""
        cas = b" " + item.cas if verb == b"gets" else b""
        return b"VALUE %s %s %d%s\r\n%s" % (key, item.flags, len(item.block) - 2, cas, item.block)

    def _change(self, words: list[bytes], data: bytes) -> bytes | None:
        verb, key = words[:2]
        item = self.items.get(key)
        if verb not in (b"set", b"add", b"cas", b"touch", b"delete"):
            return None
        if not item:
            if verb not in (b"set", b"add"):
                return b"NOT_FOUND\r\n"
        elif verb == b"add":
            return b"NOT_STORED\r\n"
        elif verb == b"cas" and words[5] != item.cas:
            return b"EXISTS\r\n"
        elif verb == b"touch":
            return b"TOUCHED\r\n"
        elif verb == b"delete":
            del self.items[key]
            return b"DELETED\r\n"
        self.items[key] = Item(words[2], data, b"%d" % next(self._numbers))
        return b"STORED\r\n"


class Scripted(Peer):
    """Answers only what the proxy may send at any time: `answers`, and commands on `own` items.

    A test may change `answers`. A line that it removes goes to `next_request` like any other.
    """

    waits_for_test = True

    def __init__(self, address: str) -> None:
        self.address = address
        self.answers = dict(ANSWERS)
        self.own = OwnItems()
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
                data = stream.read(block_size(words))
                reply = self.answers.get(b" ".join(words)) or self.own.answer(words, data)
                if reply is None:
                    self._requests.put(Request(line, data, connection))
                else:
                    connection.sendall(reply)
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
