"""Starts what a test needs, and stops all of it however the test ends."""

import itertools
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from .cluster import Members
from .dialect import Dialect
from .dns import Dns
from .etcd import Etcd
from .memcached import Memcached
from .ports import Ports
from .proxy import Config, Proxy, pool
from .relay import Relay
from .scripted import Scripted
from .shared_relay import SharedRelay
from .wire import Peer


class Cluster(NamedTuple):
    proxy: Proxy
    servers: list[Memcached]


class Rig:
    # Rigs may share a directory, and two proxies must never share a log.
    _numbers = itertools.count(1)

    def __init__(self, binary: Path, ports: Ports, directory: Path) -> None:
        self.binary = binary
        self.ports = ports
        self.directory = directory
        self._cleanup = ExitStack()

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def address(self, family: str = "ipv4") -> str:
        """An unused address of the family "ipv4", "ipv6" or "unix"."""
        if family == "unix":
            # pytest's own directories can be too long for a socket's path.
            return self._cleanup.enter_context(tempfile.TemporaryDirectory()) + "/socket"
        host = {"ipv4": "127.0.0.1", "ipv6": "[::1]"}[family]
        return f"{host}:{self.ports.take()}"

    def memcached(self, address: str | None = None, options: Sequence[str] = ()) -> Memcached:
        server = Memcached(address or self.address(), *options)
        self._cleanup.callback(server.kill)
        return server

    def servers(self, count: int) -> list[Memcached]:
        return [self.memcached() for _ in range(count)]

    def scripted(self) -> Scripted:
        server = Scripted(self.address())
        self._cleanup.callback(server.close)
        return server

    def relay(self, server: Peer) -> Relay:
        relay = Relay(self.address(), server)
        self._cleanup.callback(relay.close)
        return relay

    def shared_relay(self, server: Peer) -> SharedRelay:
        relay = SharedRelay(self.address(), server)
        self._cleanup.callback(relay.close)
        return relay

    def etcd(self, nodes: int = 1, **options: Any) -> Etcd:
        """One that is serving. See `Etcd` for the options."""
        etcd = Etcd(self.address, self.directory, nodes, **options)
        self._cleanup.callback(etcd.close)
        etcd.start()
        return etcd

    def dialect(self, version: str, server: Peer | None = None) -> Dialect:
        """Plays that version of memcached in front of `server`, or else of a new one."""
        dialect = Dialect(self.address(), version, server or self.memcached())
        self._cleanup.callback(dialect.close)
        return dialect

    def dns(self, hosts: dict[str, list[str]], options: Sequence[str] = ()) -> Dns:
        server = Dns(self.ports.take(), self.directory, hosts, *options)
        self._cleanup.callback(server.kill)
        return server

    def launch(self, config: Config, wrapper: Sequence[str] = ()) -> Proxy:
        """Starts a proxy without waiting for it. It has one worker and a listener by default."""
        path = self.directory / f"mcring-{next(self._numbers)}.yaml"
        config = {"listen": self.address(), "threads": 1, **config}
        proxy = Proxy(self.binary, path, config, wrapper)
        self._cleanup.callback(proxy.stop)
        return proxy

    def proxy(
        self,
        servers: Iterable[Peer | str | Config] = (),
        wrapper: Sequence[str] = (),
        settings: Config | None = None,
        **config: Any,
    ) -> Proxy:
        """A proxy that is serving. Give `servers` and `settings` for one pool, main, or `pools`."""
        proxy = self.launch({"pools": {"main": pool(servers, **settings or {})}, **config}, wrapper)
        proxy.wait_for_log("ready: ")
        return proxy

    def cluster(self, count: int = 3, **config: Any) -> Cluster:
        servers = self.servers(count)
        return Cluster(self.proxy(servers, **config), servers)

    def members(
        self,
        etcd: Etcd | None,
        servers: Iterable[Peer | str | Config] = (),
        count: int = 3,
        settings: Config | None = None,
        cluster: Config | None = None,
        relayed: bool = False,
        zones: Sequence[str] = (),
        **config: Any,
    ) -> Members:
        """Proxies in one cluster, for each of which `mcring wait` has succeeded.

        Their pools are given as for `proxy`. `cluster` changes settings such as `name` and
        `lease`. They are in each of `zones` in turn.
        """
        config = {"pools": {"main": pool(servers, **settings or {})}, **config}
        members = Members(self, etcd, cluster or {}, relayed, config)
        for number in range(count):
            members.launch(**{"zone": zones[number % len(zones)]} if zones else {})
        for proxy in members:
            proxy.wait_for_log("ready: ")
        members.settle()
        return members
