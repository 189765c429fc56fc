#!/usr/bin/python3
"""Counts misses and stale reads while several proxies go through outages and resizes.

A scenario whose name starts with z- has a pool with zones. With --cluster, the proxies agree
through an etcd.

Each proxy's clients read and write random keys, and refill those that miss. A value is its key's
version number.
"""

import argparse
import contextlib
import io
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from processes import BenchError
from run import choose, find_program, run_as_main

sys.path.append(str(Path(__file__).parents[1] / "integration"))
from harness import PATIENCE, Client, Ports, Proxy, Rig, in_background, storage  # noqa: E402
from harness.proxy import Config  # noqa: E402
from harness.relay import Relay  # noqa: E402
from harness.zones import settle  # noqa: E402

KEYS = [b"key:%d" % number for number in range(3000)]
REQUESTS_A_SECOND = 500  # of each client, not counting refills
WRITE_SHARE = 0.1
ZONES = "ab"  # the proxies are in each in turn

Settings = dict[str, str | float]  # of a pool; a number is seconds, which --scale stretches


@dataclass
class Counts:
    reads: int = 0
    misses: int = 0
    failed_writes: int = 0
    stale: int = 0  # reads older than a write that was acknowledged
    behind: int = 0  # other reads, older than a write that failed
    oldest: float = 0  # seconds from such an acknowledgement to a stale read
    left: int = 0  # keys that some proxy has stale or behind at the end


@dataclass
class History:
    """What has been written to one key. Its writes never overlap, so their order is known."""

    writing: threading.Lock = field(default_factory=threading.Lock)
    attempted: int = 0  # the last version whose write has ended, well or not
    acknowledged: dict[int, float] = field(default_factory=lambda: {0: 0.0})  # when, by version


class Ledger:
    """Makes requests and judges their replies. Any thread."""

    def __init__(self) -> None:
        self.counts = Counts()
        self._lock = threading.Lock()
        self._histories = {key: History() for key in KEYS}

    def write(self, client: Client, key: bytes, is_refill: bool = False) -> None:
        """A refill stores the latest version again, as an application does from its database."""
        history = self._histories[key]
        if not history.writing.acquire(blocking=False):
            return
        version = history.attempted if is_refill else history.attempted + 1
        reply = client.ask(storage(key, b"%d" % version))
        with self._lock:
            history.attempted = version
            if reply == b"STORED\r\n":
                history.acknowledged.setdefault(version, time.monotonic())
            elif reply.startswith(b"SERVER_ERROR"):
                self.counts.failed_writes += 1
            else:
                raise BenchError(f"wrong reply to a set: {reply!r}")
        history.writing.release()

    def read(self, client: Client, key: bytes) -> None:
        """Holds the value only to the writes that had ended before the read began."""
        history = self._histories[key]
        with self._lock:
            attempted, acknowledged = history.attempted, dict(history.acknowledged)
        value = client.get(key)
        with self._lock:
            self.counts.reads += 1
            if value is None:
                self.counts.misses += 1
            elif newer := [when for version, when in acknowledged.items() if version > int(value)]:
                self.counts.stale += 1
                self.counts.oldest = max(self.counts.oldest, time.monotonic() - min(newer))
            elif int(value) < attempted:
                self.counts.behind += 1
        if value is None:
            self.write(client, key, is_refill=True)

    def audit(self, proxies: list[Proxy]) -> None:
        """Reads every key through every proxy, once the load has stopped."""
        self.counts.left = len(
            {
                key
                for proxy in proxies
                for key, value in proxy.fetch(KEYS).items()
                if int(value) < self._histories[key].attempted
            }
        )


class Load:
    """One client of a proxy, which has one request in flight at a time."""

    def __init__(
        self, proxy: Proxy, ledger: Ledger, keys: list[bytes], chance: random.Random
    ) -> None:
        self._keys = keys
        self._stopping = threading.Event()
        self._running = in_background(self._run, proxy.connect(), ledger, chance)

    def _run(self, client: Client, ledger: Ledger, chance: random.Random) -> None:
        due = time.monotonic()
        while not self._stopping.wait(due - time.monotonic()):
            if chance.random() < WRITE_SHARE:
                ledger.write(client, chance.choice(self._keys))
            else:
                ledger.read(client, chance.choice(self._keys))
            # A client catches up after a hiccup, but not after a timeout.
            due = max(due + 1 / REQUESTS_A_SECOND, time.monotonic() - 0.1)

    def stop(self) -> None:
        self._stopping.set()
        self._running.result(PATIENCE)


@dataclass(frozen=True)
class Shape:
    proxies: int = 2
    clients: int = 1  # of each proxy
    servers: int = 3  # in the pool at the start
    keys: int = len(KEYS)  # that the clients use
    zones: int = 0  # at the start, each with that many servers
    is_cluster: bool = False


class Fleet:
    """Warm servers, and proxies under load. Each reaches the first server by a link of its own,
    except that the members of a cluster must share one."""

    def __init__(self, rig: Rig, shape: Shape, settings: dict[str, str], seed: int) -> None:
        self.rig = rig
        self.shape = shape
        self.settings = settings
        self.ledger = Ledger()
        is_zoned = shape.zones > 0
        self.servers = rig.servers(max(shape.servers + 1, shape.servers * len(ZONES) * is_zoned))
        numbers = range(shape.proxies)
        self.cluster = rig.etcd().settings() if shape.is_cluster else None
        self.shared = rig.shared_relay(self.servers[0]) if shape.is_cluster else None
        self.links: list[Relay] = [self.shared or rig.relay(self.servers[0]) for _ in numbers]
        self.proxies = [self._start(n) for n in numbers]
        if is_zoned or shape.is_cluster:
            settle(*self.proxies)
        self.proxies[0].store(dict.fromkeys(KEYS, b"0"))
        self._seeds = random.Random(seed)
        self._loads = [self._load(number) for number in numbers]

    def _servers(self, number: int, count: int) -> list[Config]:
        peers = [self.links[number], *self.servers[1:count]]
        return [{"address": peer.address, "name": f"cache-{n}"} for n, peer in enumerate(peers)]

    def _pools(self, number: int, count: int) -> Config:
        return {"main": {"servers": self._servers(number, count), **self.settings}}

    def _zoned_pools(self, number: int, zones: str) -> Config:
        size = self.shape.servers
        listed = self._servers(number, len(self.servers))
        parts = {zone: {"servers": listed[ZONES.index(zone) * size:][:size]} for zone in zones}
        return {"main": {"zones": parts, **self.settings}}

    def _membership(self) -> Config:
        if not self.cluster:
            return {}
        return {"cluster": self.cluster, "control": self.rig.address("unix")}

    def _start(self, number: int) -> Proxy:
        own = self._membership()
        if not self.shape.zones:
            return self.rig.proxy(pools=self._pools(number, self.shape.servers), **own)
        pools = self._zoned_pools(number, ZONES[: self.shape.zones])
        own = own or {"control": self.rig.address("unix")}
        return self.rig.proxy(pools=pools, zone=ZONES[number % len(ZONES)], **own)

    def _load(self, number: int) -> list[Load]:
        keys = KEYS[: self.shape.keys]
        return [
            Load(self.proxies[number], self.ledger, keys, random.Random(self._seeds.random()))
            for _ in range(self.shape.clients)
        ]

    def _unload(self, number: int) -> None:
        for load in self._loads[number]:
            load.stop()

    def finish(self) -> Counts:
        for number in range(self.shape.proxies):
            self._unload(number)
        if self.shape.zones:
            settle(*self.proxies)
        self.ledger.audit(self.proxies)
        return self.ledger.counts

    # Steps

    def kill_server(self) -> None:
        self.servers[0].kill()

    def start_server(self) -> None:
        self.servers[0].start()

    def freeze_server(self) -> None:
        self.servers[0].freeze()

    def thaw_server(self) -> None:
        self.servers[0].thaw()

    def kill_zone(self) -> None:
        for server in self.servers[: self.shape.servers]:
            server.kill()

    def start_zone(self) -> None:
        for server in self.servers[: self.shape.servers]:
            server.start()

    def cut_off_all(self) -> None:
        for link in self.links:
            link.hold()

    def cut_off_first(self) -> None:
        if self.shared:
            self.shared.of(self.proxies[0]).hold()
        else:
            self.links[0].hold()

    def heal_first(self) -> None:
        if self.shared:
            for proxy in self.proxies[1:]:
                self.shared.of(proxy).hold()
        self.links[0].release()

    def heal(self) -> None:
        for link in self.links:
            link.release()
        if self.shared:
            for proxy in self.proxies:
                self.shared.of(proxy).release()

    def restart_first(self) -> None:
        self._unload(0)
        self.proxies[0].process.terminate()
        self.proxies[0].wait()
        pools = self.proxies[0].config["pools"]
        self.proxies[0] = self.rig.proxy(pools=pools, **self._membership())
        self._loads[0] = self._load(0)

    def kill_first(self) -> None:
        """Another takes its place."""
        self._unload(0)
        self.proxies[0].process.kill()
        self.proxies[0].wait()
        self.proxies[0] = self._start(0)
        self._loads[0] = self._load(0)

    def restart_first_with_previous(self) -> None:
        until = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
        previous = {"servers": self._servers(0, self.shape.servers), "until": until}
        self.proxies[0].config["pools"]["main"]["previous"] = previous
        self.restart_first()

    def resize(self, count: int, turn: int) -> None:
        """Reloads every third proxy, from number `turn` on, with that many servers."""
        for number in range(turn, self.shape.proxies, 3):
            self.proxies[number].reload(pools=self._pools(number, count))

    def rezone(self, zones: str, turn: int) -> None:
        """The same, with those zones."""
        for number in range(turn, self.shape.proxies, 3):
            self.proxies[number].reload(pools=self._zoned_pools(number, zones))


Steps = dict[float, Callable[[Fleet], None]]  # by seconds from the start


@dataclass(frozen=True)
class Scenario:
    steps: Steps
    variants: dict[str, Settings]  # one for each row
    shape: Shape = Shape()
    seconds: float = 21  # of load


def resize(count: int, steps: Steps, variants: dict[str, Settings], shape: Shape) -> Scenario:
    """The reloads span 5 s. The load lasts through the rollout and the sweep of the last proxy."""
    reloads: Steps = {1 + 2.5 * n: partial(Fleet.resize, count=count, turn=n) for n in range(3)}
    return Scenario(reloads | steps, variants, shape, seconds=24)


def rezone(zones: str, shape: Shape) -> Scenario:
    """The reloads span 5 s, as for a resize."""
    reloads: Steps = {1 + 2.5 * n: partial(Fleet.rezone, zones=zones, turn=n) for n in range(3)}
    return Scenario(reloads, {"default": {}, **ROLLOUT}, shape, seconds=24)


def in_zones(steps: Steps) -> Scenario:
    return Scenario(steps, {"zones": {}}, TWO_ZONES)


FAILOVERS: dict[str, Settings] = {"next": {"failover": "next"}, "none": {"failover": "none"}}
BRIEF_TTL: dict[str, Settings] = {"next, 2s": {"failover": "next", "failover_ttl": "2s"}}
ROLLOUT: dict[str, Settings] = {"rollout": {"sweep_after": 7, "rollout": 8}}
HANDOVERS: dict[str, Settings] = {
    "off": {"sweep_after": 7, "handover": "off"},
    "on": {"sweep_after": 7},
    **ROLLOUT,
}
THREE = Shape(proxies=3, clients=2)
TWO_ZONES = replace(THREE, zones=2)
SCENARIOS = {
    "crash": Scenario({1: Fleet.kill_server, 11: Fleet.start_server}, FAILOVERS),
    "outage": Scenario({1: Fleet.cut_off_all, 11: Fleet.heal}, FAILOVERS),
    "uneven": Scenario({1: Fleet.cut_off_all, 10: Fleet.heal_first, 11: Fleet.heal}, FAILOVERS),
    "partition": Scenario({1: Fleet.cut_off_first, 11: Fleet.heal}, FAILOVERS | BRIEF_TTL),
    "restart": Scenario({1: Fleet.cut_off_all, 8: Fleet.restart_first, 11: Fleet.heal}, FAILOVERS),
    "grow": resize(4, {}, HANDOVERS, THREE),
    "shrink": resize(3, {}, HANDOVERS, replace(THREE, servers=4)),
    "hot": resize(4, {}, HANDOVERS, replace(THREE, keys=20)),
    "forget": resize(4, {7: Fleet.restart_first}, ROLLOUT, THREE),
    "previous": resize(4, {7: Fleet.restart_first_with_previous}, ROLLOUT, THREE),
    "z-crash": in_zones({1: Fleet.kill_server, 11: Fleet.start_server}),
    "z-freeze": in_zones({1: Fleet.freeze_server, 11: Fleet.thaw_server}),
    "z-lost": in_zones({1: Fleet.kill_zone, 11: Fleet.start_zone}),
    "z-cut": in_zones({1: Fleet.cut_off_first, 11: Fleet.heal}),
    "z-restart": in_zones({1: Fleet.cut_off_all, 8: Fleet.kill_first, 11: Fleet.heal}),
    "z-add": rezone("ab", replace(THREE, zones=1)),
    "z-remove": rezone("a", TWO_ZONES),
}


def in_cluster(scenario: Scenario) -> Scenario:
    """A cluster has no use for `rollout`, so only the failover settings are left to vary."""
    kept = {name: s for name, s in scenario.variants.items() if name in CLUSTER_VARIANTS}
    shape = replace(scenario.shape, proxies=max(3, scenario.shape.proxies), is_cluster=True)
    return replace(scenario, variants=kept or {"on": HANDOVERS["on"]}, shape=shape)


CLUSTER_VARIANTS = (*FAILOVERS, "on", "zones", "default")
CLUSTER_SCENARIOS = {name: in_cluster(s) for name, s in SCENARIOS.items() if name != "previous"}

ROW = "{:<11}{:<9}{:>8}{:>8}{:>15}{:>7}{:>10}{:>8}{:>6}"
HEADING = ROW.format(
    "scenario", "variant", "reads", "misses", "failed writes", "stale", "oldest s", "behind", "left"
)


def play(scenario: Scenario, settings: Settings, arguments: argparse.Namespace) -> Counts:
    shape = replace(scenario.shape, proxies=arguments.proxies or scenario.shape.proxies)
    scaled = {
        name: value if isinstance(value, str) else f"{value * arguments.scale * 1000:.0f}ms"
        for name, value in settings.items()
    }
    with (
        contextlib.redirect_stdout(io.StringIO()),  # A proxy prints its log as it stops.
        tempfile.TemporaryDirectory(prefix="mcring-bench-") as directory,
        Ports() as ports,
        Rig(Path(find_program(arguments.mcring)), ports, Path(directory)) as rig,
    ):
        fleet = Fleet(rig, shape, scaled, arguments.seed)
        start = time.monotonic()

        def wait_for(seconds: float) -> None:
            time.sleep(max(0, start + seconds * arguments.scale - time.monotonic()))

        for seconds, step in scenario.steps.items():
            wait_for(seconds)
            step(fleet)
        wait_for(scenario.seconds)
        return fleet.finish()


def format_row(scenario: str, variant: str, counts: Counts) -> str:
    before = (f"{n:,}" for n in (counts.reads, counts.misses, counts.failed_writes, counts.stale))
    oldest = f"{counts.oldest:.1f}" if counts.stale else "-"
    return ROW.format(scenario, variant, *before, oldest, f"{counts.behind:,}", f"{counts.left:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--scenarios", metavar="A,B", help=f"default: {','.join(SCENARIOS)}")
    add("--cluster", action="store_true", help="at least 3 proxies, as members; no `previous`")
    add("--proxies", metavar="N", type=int, help="default: 2 for a plain pool's outage, else 3")
    add("--seed", metavar="N", type=int, default=1, help="of the load; default: %(default)s")
    add("--scale", metavar="X", type=float, default=1, help="stretches each scenario's times")
    arguments = parser.parse_args()
    if arguments.proxies not in (None, *range(1, 17)) or not 0.01 <= arguments.scale <= 100:
        parser.error("--proxies must be from 1 to 16, and --scale from 0.01 to 100")
    if arguments.cluster and arguments.proxies in (1, 2):
        parser.error("with --cluster, --proxies must be at least 3")
    scenarios = CLUSTER_SCENARIOS if arguments.cluster else SCENARIOS
    names = choose("scenario", arguments.scenarios or ",".join(scenarios), scenarios)

    print(HEADING, flush=True)
    for name in names:
        for variant, settings in scenarios[name].variants.items():
            print(format_row(name, variant, play(scenarios[name], settings, arguments)), flush=True)


if __name__ == "__main__":
    run_as_main(main)
