#!/usr/bin/python3
"""Shows what a key costs each proxy at ten times the clients, the servers and the keys in a get.

With the same load on ten times the servers, any proxy has fewer keys to put in each write. So some
cases grow the load with the servers, `single` has one key in each write at any size, and the peers
are shown beside mcring.
"""

import argparse
import dataclasses
from dataclasses import dataclass, replace
from statistics import median

from measure import Plan, Rig, Sample, in_turns, planned_rig, take_sample
from report import paired
from run import add_plan_options, describe_plan, make_plan, run_as_main, save_results

ROW = "{:<10}{:<22}{:<17}{:>11}{:>10}  {}"
HEADING = ROW.format("workload", "case", "proxy", "CPU us/key", "of base", "rounds")


@dataclass(frozen=True)
class Case:
    """Factors, of the workload's own numbers."""

    name: str
    clients: int = 1
    servers: int = 1
    keys: int = 1


BASE = Case("base")
SERVERS = Case("10x servers", servers=10)
GROWN = [
    Case("10x clients", clients=10),
    SERVERS,
    Case("10x clients, servers", clients=10, servers=10),
]
LONGER = [Case("10x keys in a get", keys=10), Case("10x keys, servers", keys=10, servers=10)]
CASES = {"single": [BASE, SERVERS], "rpc": [BASE, *GROWN], "multiget": [BASE, *GROWN, *LONGER]}

Samples = dict[tuple[Case, str], list[Sample]]  # by case and proxy, in the order of their rounds


def take_rounds(plan: Plan, rig: Rig, workload: str) -> Samples:
    """One proxy's cases are neighbours in a round, since they are what is paired."""
    samples: Samples = {(case, p.name): [] for case in CASES[workload] for p in plan.proxies}
    for number in range(plan.rounds):
        for proxy in in_turns(plan.proxies, number):
            for case in in_turns(CASES[workload], number):
                part = replace(rig, servers=rig.servers[: plan.server_count * case.servers])
                options = ["-c", str(case.clients), "-k", str(case.keys)]
                sample = take_sample(plan, part, workload, proxy, number, options)
                samples[case, proxy.name].append(sample)
    return samples


def format_row(workload: str, case: Case, proxy: str, samples: Samples) -> str:
    costs, base = ([1e6 / s.keys_per_cpu_second for s in samples[c, proxy]] for c in (case, BASE))
    ratio = paired(costs, base)
    figures = ("", "") if case is BASE else (f"{ratio.median:.2f}x", ratio.range)
    return ROW.format(workload, case.name, proxy, f"{median(costs):.2f}", *figures).rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_plan_options(parser)
    arguments = parser.parse_args()
    plan = make_plan(parser, arguments, list(CASES))

    results: list[dict[str, object]] = []
    save_results(arguments.json, plan, results)
    with planned_rig(plan, factor=10) as rig:
        print(describe_plan(plan), HEADING, sep="\n\n", flush=True)
        for workload in plan.workloads:
            samples = take_rounds(plan, rig, workload)
            for (case, proxy), own in samples.items():
                saved = [dataclasses.asdict(sample) for sample in own]
                results.append({"case": dataclasses.asdict(case), "samples": saved})
                print(format_row(workload, case, proxy, samples))
            save_results(arguments.json, plan, results)
            print(flush=True)


if __name__ == "__main__":
    run_as_main(main)
