"""A pool of three servers, one of which the proxy can lose while it keeps its items."""

from typing import Any

from .proxy import Config, pool
from .resize import numbered
from .rig import Rig

ITEMS = numbered(300)
KEYS = list(ITEMS)


class Outage:
    """`lost` are the keys of the server behind `link`. `truth` is what clients last wrote."""

    def __init__(self, rig: Rig, settings: Config | None = None, **config: Any) -> None:
        self.link = rig.relay(rig.memcached())
        self.others = rig.servers(2)
        self.proxy = rig.proxy(
            pools={"main": pool([self.link, *self.others], **settings or {})},
            control=rig.address("unix"),
            **config,
        )
        self.link.wait_until_identified(self.proxy)
        self.proxy.store(ITEMS)
        self.truth = dict(ITEMS)
        self.lost = sorted(self.link.server.fetch(KEYS))

    def begin(self) -> None:
        """Then a third of its keys are deleted, and a third replaced."""
        since = len(self.proxy.log())
        self.link.refuse()
        self.proxy.wait_for_log("is out", since)
        self.proxy.reload()
        deleted, replaced = self.lost[0::3], dict.fromkeys(self.lost[1::3], b"new")
        self.proxy.exchange(b"".join(b"delete %s\r\n" % key for key in deleted))
        self.proxy.store(replaced)
        self.truth = {key: value for key, value in ITEMS.items() if key not in deleted} | replaced

    def end(self) -> None:
        since = len(self.proxy.log())
        self.link.listen()
        self.proxy.wait_for_log("is back", since)

    def stale(self) -> dict[bytes, bytes]:
        found = self.proxy.fetch(KEYS)
        return {key: value for key, value in found.items() if self.truth.get(key) != value}

    def missing(self) -> set[bytes]:
        """Of the keys that nobody has written since the outage began."""
        untouched = {key for key in KEYS if self.truth.get(key) == ITEMS[key]}
        return untouched - set(self.proxy.fetch(KEYS))
