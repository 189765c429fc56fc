"""A pool with zones: its servers, its proxies, and what each zone holds."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from .proxy import PATIENT, Config, Proxy, pool
from .rig import Rig
from .waiting import PATIENCE
from .wire import Peer


def zoned(zones: Mapping[str, Sequence[Peer | str | Config]], **settings: Any) -> Config:
    """One entry of `pools`. Like `pool`, it is PATIENT if a server answers when the test says."""
    listed = {name: pool(servers) for name, servers in zones.items()}
    if any("timeout" in zone for zone in listed.values()):
        settings = PATIENT | settings
    return {"zones": {name: {"servers": z["servers"]} for name, z in listed.items()}, **settings}


def command(proxy: Proxy, name: str, *options: str) -> "subprocess.CompletedProcess[str]":
    words = [str(proxy.binary), name, "-c", str(proxy.path), *options]
    return subprocess.run(words, capture_output=True, text=True, timeout=2 * PATIENCE)


def settle(*proxies: Proxy) -> None:
    """Runs `mcring wait` for each."""
    for proxy in proxies:
        result = command(proxy, "wait", f"--timeout={PATIENCE}s")
        assert result.returncode == 0, result.stdout + result.stderr


def problems(proxy: Proxy) -> str:
    return "\n".join(json.loads(command(proxy, "status", "--json").stdout)["problems"])


def places(proxy: Proxy, keys: Sequence[bytes]) -> dict[bytes, dict[str, str]]:
    """Each key's server by zone, the leader first, according to `mcring locate`."""
    result = subprocess.run(
        [proxy.binary, "locate", "-c", proxy.path],
        input=b"".join(key + b"\n" for key in keys),
        capture_output=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stderr
    found: dict[bytes, dict[str, str]] = {key: {} for key in keys}
    for line in result.stdout.splitlines():
        key, _, address, zone, _ = line.rsplit(b"\t", 4)
        found[key][zone.decode()] = address.decode()
    return found


def led_by(proxy: Proxy, zone: str, count: int = 1) -> list[bytes]:
    found = places(proxy, [b"key%d" % n for n in range(50 + 8 * count)])
    keys = [key for key, order in found.items() if next(iter(order)) == zone][:count]
    assert len(keys) == count
    return keys


def held(servers: Sequence[Peer], keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """What those servers have of the keys, asked directly."""
    return {key: value for server in servers for key, value in server.fetch(list(keys)).items()}


def start(
    rig: Rig,
    zones: Mapping[str, Sequence[Peer | str | Config]],
    settings: Config | None = None,
    waits: bool = True,
    **config: Any,
) -> Proxy:
    """A proxy with one pool, main. With `waits`, every server is readable."""
    pools = {"main": zoned(zones, **settings or {})}
    proxy = rig.proxy(pools=pools, control=rig.address("unix"), **config)
    if waits:
        settle(proxy)
    return proxy
