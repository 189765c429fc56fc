"""A proxy whose servers can be lost, and brought back with their memory intact."""

from typing import Any

from .proxy import Config, pool
from .relay import Relay
from .rig import Rig
from .waiting import wait_until
from .wire import MARKER_READS, storage


class Site:
    """One pool that fails over, with a relay before each server. An outage is a refusal, so that no
    test needs a timeout short enough for a busy machine to reach."""

    def __init__(
        self, rig: Rig, count: int = 2, options: tuple[str, ...] = (), **config: Any
    ) -> None:
        self.links = [rig.relay(rig.memcached(options=options)) for _ in range(count)]
        self.proxy = rig.proxy(**{"pools": {"main": self.pool()}, **config})
        for link in self.links:
            link.wait_until_identified(self.proxy)
        self.client = self.proxy.connect()
        owners = self.proxy.locate([b"key%d" % n for n in range(500 * count)])
        self._keys = {
            link: [key for key, owner in owners.items() if owner == link.address]
            for link in self.links
        }

    def pool(self, links: list[Relay] | None = None, **settings: Any) -> Config:
        return pool(links or self.links, **settings)

    def reload(self, links: list[Relay] | None = None, **settings: Any) -> None:
        self.proxy.reload(pools={"main": self.pool(links, **settings)})

    def keys(self, link: Relay, count: int = 1) -> list[bytes]:
        """The first keys that a server owns. Its last is kept for watching the routing."""
        assert count < len(self._keys[link])
        return self._keys[link][:count]

    def lose(self, link: Relay, fails_over: bool = True) -> None:
        since = len(self.proxy.log())
        link.refuse()
        self.proxy.wait_for_log(f"server {link.address} is out: ", since)
        request = storage(self._keys[link][-1], b"")
        if fails_over:
            wait_until(lambda: self.client.ask(request) == b"STORED\r\n", "a stand-in")

    def regain(self, link: Relay) -> None:
        link.listen()
        self.wait_until_used(link)

    def wait_until_used(self, link: Relay, key: bytes | None = None) -> None:
        """The log tells of a return a moment before the workers act on it."""

        def is_used() -> bool:
            before = link.server.stat("cmd_get")
            for _ in range(MARKER_READS + 1):
                self.client.get(key or self._keys[link][-1])
            return link.server.stat("cmd_get") > before + MARKER_READS

        wait_until(is_used, f"{link.address} to be used")
