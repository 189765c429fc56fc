"""Proxies that agree through etcd, and what etcd holds about them."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .etcd import Etcd
from .proxy import Config, Proxy, pool
from .shared_relay import Link, SharedRelay
from .waiting import wait_until
from .wire import Peer

if TYPE_CHECKING:
    from .rig import Rig


class Members:
    """A sequence of proxies. Those that a test has ended keep their places in it.

    With `relayed`, they reach etcd through relays, for `etcd_links`. With no etcd, they have no
    `cluster`, which shows what a test would see without it.
    """

    def __init__(
        self, rig: "Rig", etcd: Etcd | None, cluster: Config, relayed: bool, config: Config
    ) -> None:
        self.rig = rig
        self.etcd = etcd
        self.config = config
        self.proxies: list[Proxy] = []
        self.etcd_relays: list[SharedRelay] = []
        self.prefix = ""
        if etcd:
            settings = etcd.settings(**cluster)
            if relayed:
                self.etcd_relays = [rig.shared_relay(node) for node in etcd.nodes]
                settings["etcd"] = [
                    node.url.replace(node.address, relay.address)
                    for node, relay in zip(etcd.nodes, self.etcd_relays)
                ]
            self.config = {"cluster": settings, **config}
            self.prefix = f"/mcring/{settings['name']}/"

    def __getitem__(self, number: int) -> Proxy:
        return self.proxies[number]

    def __iter__(self) -> Iterator[Proxy]:
        return iter(self.proxies)

    def __len__(self) -> int:
        return len(self.proxies)

    def running(self) -> list[Proxy]:
        return [proxy for proxy in self if proxy.process.poll() is None]

    def launch(self, **changes: Any) -> Proxy:
        """One more, with changes to top-level settings, without waiting for it."""
        own = {"control": self.rig.address("unix")}
        self.proxies.append(self.rig.launch(own | self.config | changes))
        return self.proxies[-1]

    def add(self, **changes: Any) -> Proxy:
        """One more, which has logged that it is ready."""
        proxy = self.launch(**changes)
        proxy.wait_for_log("ready: ")
        return proxy

    def settle(self, *proxies: Proxy) -> None:
        """Requires `mcring wait` to succeed for those, or else for each that is running."""
        from .zones import settle  # It imports the rig, which imports this.

        settle(*proxies or self.running())

    def reload(self, **changes: Any) -> None:
        """Each that is running, in turn. Those that are added later have the changes too."""
        self.config = self.config | changes
        for proxy in self.running():
            proxy.reload(**changes)

    def reload_servers(self, servers: Iterable[Peer | str | Config], **settings: Any) -> None:
        self.reload(pools={"main": pool(servers, **settings)})

    def wait_for_log(self, pattern: str, since: dict[Proxy, int] | None = None) -> None:
        """In the log of each that is running. `since` comes from `marks`."""
        for proxy in self.running():
            proxy.wait_for_log(pattern, (since or {}).get(proxy, 0))

    def marks(self) -> dict[Proxy, int]:
        return {proxy: len(proxy.log()) for proxy in self}

    def etcd_links(self, proxy: Proxy) -> list[Link]:
        """One for each node."""
        assert self.etcd_relays or not self.etcd, "start the members with relayed=True"
        return [relay.of(proxy) for relay in self.etcd_relays]

    # What etcd holds

    def _items(self, prefix: str) -> dict[str, str]:
        prefix = self.prefix + prefix
        items = self.etcd.items(prefix) if self.etcd else {}
        return {key.removeprefix(prefix): value for key, value in items.items()}

    def state(self) -> Config:
        """Empty if etcd has none."""
        return dict(json.loads(self._items("shared/").get("state", "{}")))

    def flags(self, server: Peer | str) -> set[str]:
        """Which of `out`, `behind`, `lacks_keys` and `purge` the state has for that server."""
        address = server.address if isinstance(server, Peer) else server
        entry = self.state().get("servers", {}).get(address, {})
        return {flag for flag in ("out", "behind", "lacks_keys", "purge") if entry.get(flag)}

    def wait_until_agreed(self, after: int = 0) -> Config:
        """Returns a state whose epoch is committed, and above `after`."""

        def agreed() -> Config | None:
            state = self.state()
            return state if state and state["epoch"] == state["agreed"] > after else None

        return wait_until(agreed, "the members to agree")

    def records(self) -> dict[str, Config]:
        """By the member's id."""
        return {member: json.loads(text) for member, text in self._items("members/").items()}

    def record(self, proxy: Proxy) -> Config | None:
        return next((r for r in self.records().values() if r["pid"] == proxy.process.pid), None)

    def find_coordinator(self) -> Proxy | None:
        record = self.records().get(self._items("shared/").get("coordinator", ""), {})
        return next((p for p in self.running() if p.process.pid == record.get("pid")), None)

    def coordinator(self) -> Proxy:
        """Waits until one that is running holds the key."""
        return wait_until(self.find_coordinator, "a coordinator")

    def followers(self) -> list[Proxy]:
        coordinator = self.coordinator()
        return [proxy for proxy in self.running() if proxy is not coordinator]
