#!/usr/bin/python3
"""Counts how many reads of one key reach its server, without and with `hot_key_ttl`.

The counts are totals of all rounds. Each round starts a new proxy, so they include the reads that
it takes to find that the key is hot. The other figures are medians, after a warm-up.
"""

import argparse

from measure import Plan, Rig, Sample, in_turns, running_rig, take_sample
from programs import Proxy, mcring_with
from report import medians_of
from run import choose, find_memcached, find_program, run_as_main
from sweep import connect

WORKLOADS = ["single", "rpc", "pipeline"]
ONLY_READ_ONE_KEY = ["-r", "-n", "1"]
ROW = "{:<10}{:<13}{:>12}{:>15}{:>9}{:>13}{:>11}"
HEADING = ROW.format(
    "workload", "hot_key_ttl", "reads", "at the server", "share", "CPU us/read", "reads/s"
)


def count_gets(rig: Rig) -> int:
    total = 0
    for server in rig.servers:
        with connect(server) as client:
            total += int(client.stats()["cmd_get"])
    return total


def compare(plan: Plan, rig: Rig, workload: str, variants: dict[str, Proxy]) -> None:
    samples: dict[str, list[Sample]] = {setting: [] for setting in variants}
    reached = dict.fromkeys(variants, 0)
    for number in range(plan.rounds):
        for setting, mcring in in_turns(list(variants.items()), number):
            before = count_gets(rig)
            sample = take_sample(plan, rig, workload, mcring, number, ONLY_READ_ONE_KEY)
            samples[setting].append(sample)
            reached[setting] += count_gets(rig) - before
    for setting, own in samples.items():
        reads, medians = sum(s.warm_up_keys + s.keys for s in own), medians_of(own)
        counts = f"{reads:,}", f"{reached[setting]:,}", f"{reached[setting] / reads:.2%}"
        speeds = f"{1e6 / medians.keys_per_cpu_second:.2f}", f"{medians.keys_per_second:,.0f}"
        print(ROW.format(workload, setting, *counts, *speeds), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--load", metavar="BIN", required=True, help="the load generator")
    add("--hot-key-ttl", metavar="TIME", default="100ms", help="or off; default: %(default)s")
    add("--rounds", metavar="N", type=int, default=3, help="default: %(default)s")
    add("--seconds", metavar="S", type=float, default=3, help="of a sample; default: %(default)s")
    add("--workloads", metavar="A,B", default="rpc,pipeline", help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0.001 <= arguments.seconds <= 600:
        parser.error("--rounds must be at least 1, and --seconds from 0.001 to 600")
    variants = mcring_with(find_program(arguments.mcring), "hot_key_ttl", arguments.hot_key_ttl)
    workloads = choose("workload", arguments.workloads, WORKLOADS)
    load, proxies = find_program(arguments.load), list(variants.values())
    plan = Plan(load, find_memcached(), proxies, workloads, arguments.rounds, arguments.seconds, 0)

    with running_rig(plan.memcached, megabytes=8) as rig:
        print(HEADING, flush=True)
        for workload in workloads:
            compare(plan, rig, workload, variants)


if __name__ == "__main__":
    run_as_main(main)
