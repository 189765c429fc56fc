"""A cluster of warm servers, of which a test can cut the first off from some members or all."""

from typing import Any

from .proxy import PATIENT, Config, Proxy, pool
from .resize import numbered
from .rig import Rig
from .waiting import wait_until
from .zones import zoned

# The shortest lease, and a timeout to go with it.
BRIEF_LEASE: Config = {"lease": "2s"}
BRIEF_TIMEOUT: Config = {"timeout": "500ms"}


class Fleet:
    """`keys` are those of the first server, which `relay` leads to. All hold b"old"."""

    def __init__(
        self,
        rig: Rig,
        is_brief: bool = False,
        has_zones: bool = False,
        settings: Config | None = None,
        **options: Any,
    ) -> None:
        self.etcd = options.pop("etcd", None) or rig.etcd()
        self.servers = rig.servers(4 if has_zones else 3)
        self.relay = rig.shared_relay(self.servers[0])
        self.listed = [self.relay, *self.servers[1:]]
        self.settings = (BRIEF_TIMEOUT if is_brief else {}) | (settings or {})

        def pools(settings: Config) -> Config:
            if has_zones:
                return {"main": zoned({"a": self.listed[:2], "b": self.listed[2:]}, **settings)}
            return {"main": pool(self.listed, **settings)}

        # A test's own timeout could be too short for processes that have only just started.
        has_timeout = "timeout" in self.settings
        self.members = rig.members(
            self.etcd,
            cluster=BRIEF_LEASE if is_brief else {},
            zones="ab" if has_zones else (),
            pools=pools(self.settings | PATIENT if has_timeout else self.settings),
            **options,
        )
        self.items = dict.fromkeys(numbered(300), b"old")
        self.members[0].store(self.items)
        self.keys = sorted(self.servers[0].fetch(list(self.items)))
        if has_timeout:
            self.members.reload(pools=pools(self.settings))

    def wait_until(self, flag: str, is_set: bool = True) -> None:
        """Until the first server has that flag, or lacks it, in a state that is committed."""
        wait_until(lambda: (flag in self.members.flags(self.relay)) == is_set, f"the flag {flag}")
        self.members.wait_until_agreed()

    def cut_off(self) -> None:
        self.relay.refuse()
        self.wait_until("out")

    def heal(self) -> None:
        self.relay.listen()
        self.wait_until("out", False)

    def overwrite(self, proxy: Proxy, keys: list[bytes], value: bytes = b"new") -> None:
        """It tries each key until the write is acknowledged."""
        client = proxy.connect()
        for key in keys:
            request = b"set %s 0 0 %d\r\n%s\r\n" % (key, len(value), value)
            wait_until(lambda: client.ask(request) == b"STORED\r\n", f"a write of {key!r}")

    def wait_until_rejoined(self, member: Proxy, writer: Proxy) -> None:
        """Until it reads what `writer` stores. Its expulsion has the stand-ins purged, which may
        take a write that comes just then, so the key is written each time."""
        key = self.keys[0]

        def has_rejoined() -> bool:
            self.overwrite(writer, [key])
            found = member.fetch([key])
            assert found in ({}, {key: b"new"})
            return bool(found)

        wait_until(has_rejoined, "it to rejoin")

    def stale(self, keys: list[bytes], value: bytes = b"old") -> set[bytes]:
        """Those for which some member returns that value."""
        found = [proxy.fetch(keys) for proxy in self.members.running()]
        return {key for items in found for key in items if items[key] == value}

    def missing(self, keys: list[bytes] | None = None) -> set[bytes]:
        keys = list(self.items) if keys is None else keys
        return {key for proxy in self.members.running() for key in keys - proxy.fetch(keys).keys()}
