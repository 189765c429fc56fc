"""Puts proxies under load, in alternating rounds."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from processes import BenchError, Cores, Service, pinned
from programs import PEERS, TLS, TWEMPROXY, TWO_THREADS, Proxy
from programs import delayed, running_proxy, running_server

T = TypeVar("T")

SERVER_COUNT = 4
# By workload, the proxies that do not speak its protocol.
UNABLE: dict[str, Sequence[str]] = {"binary": PEERS, "meta": [TWEMPROXY]}


@dataclass(frozen=True)
class Plan:
    load: str
    memcached: str
    proxies: list[Proxy]
    workloads: list[str]
    rounds: int
    seconds: float
    delay_microseconds: int
    server_count: int = SERVER_COUNT
    server_version: str = ""


@dataclass(frozen=True)
class Sample:
    """One proxy under one workload, once."""

    workload: str
    proxy: str
    round: int
    requests: int
    keys: int
    seconds: float
    cpu_seconds: float
    p99_microseconds: int
    # Older saved runs lack the rest.
    p50_microseconds: int = 0
    late_p99_microseconds: int = 0  # how far the load was behind the schedule of an open loop
    warm_up_keys: int = 0

    @property
    def keys_per_cpu_second(self) -> float:
        return self.keys / self.cpu_seconds

    @property
    def keys_per_second(self) -> float:
        return self.keys / self.seconds


@dataclass(frozen=True)
class Rig:
    """The servers, and the cores that everything runs on."""

    servers: list[Service]
    proxy_core: int
    load_core: int


@contextlib.contextmanager
def running_rig(memcached: str, megabytes: int = 256, count: int = SERVER_COUNT) -> Iterator[Rig]:
    cores = os.sched_getaffinity(0)
    if len(cores) == 1:
        print("warning: with one core, the proxy competes with its load", file=sys.stderr)
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(running_server(memcached, min(cores), megabytes))
            for _ in range(count)
        ]
        yield Rig(servers, proxy_core=max(cores), load_core=min(cores))


@contextlib.contextmanager
def planned_rig(plan: Plan, factor: int = 1) -> Iterator[Rig]:
    if len(os.sched_getaffinity(0)) == 2 and any(p.name == TWO_THREADS for p in plan.proxies):
        print("warning: with two cores, a second thread competes with the load", file=sys.stderr)
    with running_rig(plan.memcached, count=factor * plan.server_count) as rig:
        if not plan.delay_microseconds:
            yield rig
            return
        relay = str(Path(plan.load).with_name("delay"))
        with delayed(relay, plan.delay_microseconds, rig.servers, rig.load_core) as servers:
            yield replace(rig, servers=servers)


def list_workloads(load: str) -> list[str]:
    return subprocess.check_output([load, "--list"], text=True).split()


def cores_for(proxy: Proxy, rig: Rig) -> Cores:
    if proxy.name != TWO_THREADS:
        return rig.proxy_core
    return ",".join(map(str, sorted(os.sched_getaffinity(0))[-2:]))


def take_sample(
    plan: Plan, rig: Rig, workload: str, proxy: Proxy, number: int, options: Sequence[str] = ()
) -> Sample:
    """Starts the proxy afresh, so that no sample inherits another's memory or connections."""
    with running_proxy(proxy, rig.servers, cores_for(proxy, rig)) as service:
        milliseconds = round(plan.seconds * 1000)
        command = [plan.load, *options, workload, *map(str, (service.port, milliseconds))]
        command += [str(service.pid), "tls"] if proxy.name == TLS else [str(service.pid)]
        result = subprocess.run(pinned(command, rig.load_core), capture_output=True, text=True)
        if result.returncode != 0:
            cause = result.stderr.strip() or f"the load ended with status {result.returncode}"
            raise BenchError(f"{workload} through {proxy.name}: {cause}")
    return Sample(workload, proxy.name, number, **json.loads(result.stdout))


def in_turns(entrants: list[T], round_number: int) -> list[T]:
    """Who goes first rotates, so that drift favours none."""
    return [entrants[(round_number + n) % len(entrants)] for n in range(len(entrants))]


def able_proxies(plan: Plan, workload: str) -> list[Proxy]:
    return [proxy for proxy in plan.proxies if proxy.name not in UNABLE.get(workload, ())]


def take_rounds(plan: Plan, rig: Rig, workload: str) -> list[Sample]:
    """A round has every proxy once."""
    return [
        take_sample(plan, rig, workload, proxy, number)
        for number in range(plan.rounds)
        for proxy in in_turns(able_proxies(plan, workload), number)
    ]
