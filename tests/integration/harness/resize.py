"""Pools that hand their keys over, and where those keys then are."""

import base64
import re
from collections.abc import Iterable, Sequence
from typing import Any

from .proxy import Config, Proxy, pool
from .relay import Relay
from .rig import Rig
from .wire import Client, Peer

# A pool's present settings decide how far on a handover is, so a reload can stand in for time.
ROLLING_OUT: Config = {"rollout": "10m"}
SWEEPING: Config = {"sweep_after": "0s"}
RUN_OUT: Config = {"handover": "1ms"}

COMPLETE = "the handover is complete"
NO_CRAWLER = ("-o", "no_lru_crawler")
DAY = 24 * 60 * 60

ODD_KEYS = [b"k" * 250, b"\xff" * 250, b"%20+%", b"\t", b"\r.", b"\xc3\xa9\x01", b"noreply", b"b"]
BINARY_KEYS = [base64.b64encode(key) for key in (b"a b", b"\r\n", b"a\0b", b" " * 186, b"text")]


def start(rig: Rig, servers: Iterable[Peer | str | Config], **config: Any) -> Proxy:
    return rig.proxy(pools={"main": pool(servers)}, **config)


def resize(proxy: Proxy, servers: Iterable[Peer | str | Config], **settings: Any) -> str:
    return proxy.reload(pools={"main": pool(servers, **settings)})


def numbered(count: int, value: bytes = b"old", prefix: bytes = b"key") -> dict[bytes, bytes]:
    """Items whose values all differ."""
    return {b"%s:%d" % (prefix, n): b"%s %d" % (value, n) for n in range(count)}


def holders(servers: Sequence[Peer], keys: Iterable[bytes]) -> dict[bytes, str]:
    """The address of the server that has each key. None may be on two."""
    found = [(key, server.address) for server in servers for key in server.fetch(list(keys))]
    assert len(found) == len(dict(found)), "a key has two copies"
    return dict(found)


def seconds_left(server: Peer, key: bytes) -> int | None:
    """As `lifetime`, but None for a missing item. It reads the older meta replies too."""
    found = re.match(rb"(?:HD t|OK t|VA t )(-?\d+)", server.exchange(b"mg %s t\r\n" % key))
    return int(found[1]) if found else None


def lifetime(server: Peer, key: bytes) -> int:
    """The seconds that an item has left, or -1 for no end."""
    seconds = seconds_left(server, key)
    assert seconds is not None, f"{key!r} is not there"
    return seconds


class Swap:
    """A pool's one server is replaced by another, so that every key moves. Both have a relay."""

    def __init__(self, rig: Rig, items: dict[bytes, bytes], **config: Any) -> None:
        self.old, self.new = (rig.relay(server) for server in rig.servers(2))
        self.proxy = start(rig, [self.old], **config)
        self.old.wait_until_identified(self.proxy)
        self._has_begun = False
        # Workers take new clients in turn, so with two threads these have one each.
        self.client: Client = self.proxy.connect()
        self.other: Client = self.proxy.connect()
        self.old.server.store(items)

    def begin(self, **settings: Any) -> str:
        """Called again, it changes only the settings."""
        logged = resize(self.proxy, [self.new], **settings)
        if not self._has_begun:
            self.new.wait_until_identified(self.proxy)
        self._has_begun = True
        return logged

    def undo(self, **settings: Any) -> str:
        return resize(self.proxy, [self.old], **settings)

    def copies(self, key: bytes) -> tuple[bytes | None, bytes | None]:
        """On the old server and on the new."""
        return self.old.server.fetch([key]).get(key), self.new.server.fetch([key]).get(key)

    def lose(self, link: Relay) -> None:
        since = len(self.proxy.log())
        link.refuse()
        self.client.get(b"unused")
        self._wait_for_workers(f"server {link.address} is out: ", since)

    def regain(self, link: Relay) -> None:
        since = len(self.proxy.log())
        link.listen()
        self._wait_for_workers(f"server {link.address} is back ", since)

    def _wait_for_workers(self, line: str, since: int) -> None:
        """The log is a moment ahead of them, and a reload queues behind that change."""
        self.proxy.wait_for_log(line, since)
        self.proxy.reload()
