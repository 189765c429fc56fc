#!/usr/bin/python3
"""Shows what a second zone costs: the proxy's CPU for hits and for sets, and then a refill.

The pool without zones has four servers. The other has those as the proxy's own zone, and four more
as the second.
"""

import argparse
import time
from dataclasses import replace
from statistics import median

from measure import SERVER_COUNT, Plan, Rig, Sample, in_turns, running_rig, take_sample
from processes import BenchError
from programs import MCRING, ZONES, Proxy, running_proxy
from report import paired
from run import choose, find_memcached, find_program, run_as_main
from sweep import connect, fill, item, keep_pace, peak_memory

WORKLOADS = ["single", "rpc", "pipeline", "multiget", "large"]
# The load's option for each.
KINDS = {"hits": ["-r"], "sets": ["-w"]}
ROW = "{:<10}{:<6}{:>15}{:>15}{:>10}  {}"
HEADING = ROW.format("workload", "", "plain, us/key", "zones, us/key", "ratio", "rounds")
SLOWEST_REFILL = 100  # keys a second, below which the run is given up
RATE = 200  # requests a second, which one client can keep up on a slow machine


def compare(plan: Plan, rig: Rig, workload: str, kind: str) -> str:
    samples: dict[str, list[Sample]] = {proxy.name: [] for proxy in plan.proxies}
    for number in range(plan.rounds):
        for proxy in in_turns(plan.proxies, number):
            part = rig if proxy.name == ZONES else replace(rig, servers=rig.servers[:SERVER_COUNT])
            sample = take_sample(plan, part, workload, proxy, number, KINDS[kind])
            samples[proxy.name].append(sample)
    plain, zones = ([1e6 / s.keys_per_cpu_second for s in samples[n]] for n in (MCRING, ZONES))
    ratio = paired(zones, plain)
    costs = f"{median(plain):.2f}", f"{median(zones):.2f}"
    return ROW.format(workload, kind, *costs, f"{ratio.median:.2f}x", ratio.range)


def measure_refill(program: str, rig: Rig, keys: int, seconds: float) -> None:
    """The first of two servers, each a zone, loses every key and its mark."""
    zoned = Proxy(ZONES, program)
    fill(zoned, rig, rig.servers, keys)
    with running_proxy(zoned, rig.servers, rig.proxy_core) as proxy, connect(proxy) as client:
        start = time.monotonic() + seconds
        before = keep_pace(client, keys, RATE, lambda: time.monotonic() > start)
        idle = peak_memory(proxy)

        def is_refilled() -> bool:
            if time.monotonic() > start + 60 + keys / SLOWEST_REFILL:
                raise BenchError("gave up waiting for the refill to end")
            return proxy.has_logged("has caught up, and is read")

        with connect(rig.servers[0]) as server:
            server.ask(b"flush_all\r\n")
            start = time.monotonic()
            during = keep_pace(client, keys, RATE, is_refilled)
            took, peak = time.monotonic() - start, peak_memory(proxy)
            batches = (range(first, min(first + 500, keys)) for first in range(0, keys, 500))
            found = sum(len(server.get_many([item(n)[0] for n in batch])) for batch in batches)
    print(f"\nrefill: {found:,} of {keys:,} keys in {took:.1f} s, with {during.misses} misses")
    print(f"memory: {idle / 1e6:.1f} MB before, {peak / 1e6:.1f} MB at its peak")
    for percentile in (50, 99):
        usual, then = before.microseconds(percentile), during.microseconds(percentile)
        print(f"p{percentile}: {usual:.0f} us before, {then:.0f} us during: {then / usual:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--load", metavar="BIN", required=True, help="the load generator")
    add("--rounds", metavar="N", type=int, default=9, help="0 skips these; default: %(default)s")
    add("--seconds", metavar="S", type=float, default=0.5, help="of a sample; default: %(default)s")
    add("--workloads", metavar="A,B", default=",".join(WORKLOADS), help="default: %(default)s")
    add("--keys", metavar="N", type=int, default=1_000_000, help="to refill; 0 skips that")
    arguments = parser.parse_args()
    if arguments.rounds < 0 or not 0.001 <= arguments.seconds <= 600:
        parser.error("--rounds cannot be negative, and --seconds must be from 0.001 to 600")
    if not 0 <= arguments.keys <= 100_000_000:
        parser.error("--keys must be from 0 to 100000000")
    program, memcached = find_program(arguments.mcring), find_memcached()
    proxies = [Proxy(MCRING, program), Proxy(ZONES, program)]
    workloads = choose("workload", arguments.workloads, WORKLOADS)
    load = find_program(arguments.load)
    plan = Plan(load, memcached, proxies, workloads, arguments.rounds, arguments.seconds, 0)

    if plan.rounds > 0:
        print(HEADING, flush=True)
        with running_rig(memcached, count=2 * SERVER_COUNT) as rig:
            for workload in workloads:
                for kind in KINDS:
                    print(compare(plan, rig, workload, kind), flush=True)
    if arguments.keys > 0:
        with running_rig(memcached, 64 + arguments.keys * 400 // 2**20, count=2) as rig:
            measure_refill(program, rig, arguments.keys, 40 * arguments.seconds)


if __name__ == "__main__":
    run_as_main(main)
