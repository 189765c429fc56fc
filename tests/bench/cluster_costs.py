#!/usr/bin/python3
"""Times a cluster's failover, and measures what its members ask of etcd.

A server is killed or frozen while a client of each member sets one of its keys again and again.
`writes` is the time until a set has succeeded through every member, and `agreed` until the last
member has logged that the server is out. An outage's load on etcd runs from the fault until every
member has logged that the server is back, keep-alives included. Bytes are those of gRPC messages,
so the JSON on the wire is larger. Each figure of an outage is the median of the rounds.
"""

import argparse
import contextlib
import io
import re
import resource
import selectors
import statistics
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from processes import BenchError
from run import find_program, run_as_main

sys.path.append(str(Path(__file__).parents[1] / "integration"))
from harness import PATIENCE, Client, Etcd, Members, Memcached, Ports, Rig, storage  # noqa: E402

FAULTS = {
    "kill": (Memcached.kill, Memcached.start),
    "freeze": (Memcached.freeze, Memcached.thaw),
}
# Between a client's tries. With many members it is longer, so that the tries leave them some CPU.
RETRY_SECONDS, RETRIES_A_SECOND = 0.005, 2000
# For what follows the last line in the log.
AFTERMATH_SECONDS = 0.5
ROW = "{:<9}{:<8}{:>10}{:>10}{:>11}{:>12}{:>12}  {}"


class Load(NamedTuple):
    seconds: float
    requests: Counter[str]
    cpu_seconds: float
    traffic: int

    @staticmethod
    def read(etcd: Etcd | None) -> "Load":
        if not etcd:
            return Load(time.monotonic(), Counter(), 0, 0)
        return Load(time.monotonic(), etcd.requests(), etcd.cpu_seconds(), etcd.traffic())

    def since(self, before: "Load") -> "Load":
        return Load(
            self.seconds - before.seconds,
            self.requests - before.requests,
            self.cpu_seconds - before.cpu_seconds,
            self.traffic - before.traffic,
        )


class Outage(NamedTuple):
    writes: float
    agreed: float
    load: Load


def write_until_stored(keys: dict[Client, bytes]) -> None:
    pause = max(RETRY_SECONDS, len(keys) / RETRIES_A_SECOND)
    deadline = time.monotonic() + PATIENCE
    due = dict.fromkeys(keys, 0.0)
    with selectors.DefaultSelector() as selector:
        for client in keys:
            selector.register(client.socket, selectors.EVENT_READ, client)
        while selector.get_map():
            if (now := time.monotonic()) > deadline:
                raise BenchError(f"sets still fail after {PATIENCE:.0f} seconds")
            for client in [client for client, when in due.items() if when <= now]:
                del due[client]
                client.send(storage(keys[client], b"value"))
            for event, _ in selector.select(RETRY_SECONDS):
                if event.data.line() == b"STORED\r\n":
                    selector.unregister(event.fileobj)
                else:
                    due[event.data] = time.monotonic() + pause


def go_through_outage(members: Members, server: Memcached, fault: str) -> Outage:
    begin, end = FAULTS[fault]
    keys = members[0].keys_on(server, len(members))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(proxy.address)) for proxy in members]
        writers = dict(zip(clients, keys))
        write_until_stored(writers)
        marks, before = members.marks(), Load.read(members.etcd)
        start = time.time()
        begin(server)
        write_until_stored(writers)
        writes = time.time() - start
    news = f"server {re.escape(server.address)} is "
    lines = [proxy.wait_for_log(news + "out", marks[proxy]) for proxy in members]
    agreed = max(datetime.fromisoformat(line.split()[0]).timestamp() for line in lines) - start
    end(server)
    members.wait_for_log(news + "back", marks)
    time.sleep(AFTERMATH_SECONDS)
    load = Load.read(members.etcd).since(before)
    members.settle(members[0])
    return Outage(writes, agreed, load)


def methods(requests: Counter[str], seconds: float = 1) -> str:
    return ", ".join(f"{round(n / seconds, 1):,g} {method}" for method, n in requests.most_common())


def measure(rig: Rig, count: int | None, arguments: argparse.Namespace) -> list[str]:
    """None stands for one proxy with no cluster."""
    etcd = rig.etcd(arguments.etcd_nodes) if count else None
    # Each outage has a server of its own, since one that fails again would be flapping.
    room = ["-c", str(1024 + 4 * (count or 1))]
    servers = [rig.memcached(options=room) for _ in range(1 + len(FAULTS) * arguments.rounds)]
    members = rig.members(etcd, servers, count=0)
    for _ in range(count or 1):
        members.add(listen=rig.address("unix"))
    members.settle(members[0])
    label, rows = str(count or "alone"), []
    if etcd:
        time.sleep(AFTERMATH_SECONDS)
        before = Load.read(etcd)
        time.sleep(arguments.idle)
        seconds, requests, cpu, traffic = Load.read(etcd).since(before)
        rates = f"{requests.total() / seconds:,.1f}/s", f"{1000 * cpu / seconds:,.1f}/s"
        cells = *rates, f"{traffic / seconds:,.0f}/s", methods(requests, seconds)
        rows.append(ROW.format(label, "idle", "-", "-", *cells))
    for fault in FAULTS:
        victims = [servers.pop() for _ in range(arguments.rounds)]
        outages = [go_through_outage(members, server, fault) for server in victims]
        writes = statistics.median(outage.writes for outage in outages)
        agreed = statistics.median(outage.agreed for outage in outages)
        loads = sorted((outage.load for outage in outages), key=lambda load: load.requests.total())
        middle = loads[len(loads) // 2]
        cells = (
            f"{middle.requests.total():,}",
            f"{1000 * statistics.median(load.cpu_seconds for load in loads):,.0f}",
            f"{statistics.median(load.traffic for load in loads):,.0f}",
            f"in {middle.seconds:.1f} s: {methods(middle.requests)}",
        )
        shown = cells if etcd else ("-", "-", "-", "")
        rows.append(ROW.format(label, fault, f"{writes:.3f}", f"{agreed:.3f}", *shown).rstrip())
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench cluster", description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--members", metavar="N", type=int, help="a cluster to measure after those of 3 and 30")
    add("--only", action="store_true", help="leave out those of 3 and 30")
    add("--rounds", metavar="N", type=int, default=3, help="of each fault; default: %(default)s")
    add("--idle", metavar="SECONDS", type=float, default=10, help="default: %(default)s")
    add("--etcd-nodes", type=int, choices=(1, 3), default=1, help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.members not in (None, *range(1, 2001)) or not 1 <= arguments.rounds <= 20:
        parser.error("--members must be from 1 to 2000, and --rounds from 1 to 20")
    if not 0 < arguments.idle <= 3600:
        parser.error("--idle must be above 0, and at most 3600")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    heading = "members", "state", "writes s", "agreed s", "requests", "etcd CPU ms", "bytes"
    print(ROW.format(*heading, "by method"), flush=True)
    for count in dict.fromkeys([None, *(() if arguments.only else (3, 30)), arguments.members]):
        with (
            contextlib.redirect_stdout(io.StringIO()),  # A proxy prints its log as it stops.
            tempfile.TemporaryDirectory(prefix="mcring-bench-") as directory,
            Ports() as ports,
            Rig(Path(find_program(arguments.mcring)), ports, Path(directory)) as rig,
        ):
            rows = measure(rig, count, arguments)
        print(*rows, sep="\n", flush=True)


if __name__ == "__main__":
    run_as_main(main)
