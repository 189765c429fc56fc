#!/usr/bin/python3
"""Compares latency at 10%, 50% and 90% of capacity, with requests that keep to a schedule.

Capacity is what a proxy serves in a closed loop. Every proxy is then offered the same rates, which
are shares of the slowest one's capacity, and mcring also shares of its own. Requests fall due at
random, whether or not replies have come, and their latency counts from then.
"""

import argparse
import math
from dataclasses import asdict, dataclass, field
from statistics import median

from measure import Plan, Rig, Sample, able_proxies, in_turns, planned_rig, take_rounds, take_sample
from processes import BenchError
from programs import MCRING, Proxy
from run import add_plan_options, describe_plan, make_plan, run_as_main, save_results

PERCENTS = (10, 50, 90)
ROW = "{:<10}{:<24}{:<17}{:>10}{:>10}{:>9}{:>9}{:>9}  {}"
HEADING = ROW.format(
    "workload", "load", "proxy", "offered/s", "served/s", "p50 us", "p99 us", "late us", ""
).rstrip()
LEGEND = """\
Rates are of requests. `late` is the p99 of how long after its time the load sent a request, which
is part of the latency. `load behind` marks a row where that is over half of the p99, so that it
says little about the proxy's tail. `overloaded` marks one that overran its time by over a tenth."""


@dataclass
class Step:
    """One proxy at one rate."""

    load: str
    proxy: str
    rate: int  # requests a second
    samples: list[Sample] = field(default_factory=list)


def capacity(proxy: Proxy, closed_loop: list[Sample]) -> float:
    return median(s.requests / s.seconds for s in closed_loop if s.proxy == proxy.name)


def plan_steps(capacities: dict[str, float]) -> list[Step]:
    slowest = min(capacities, key=lambda name: capacities[name])
    entrants = {slowest: list(capacities)}
    if MCRING in capacities:
        entrants.setdefault(MCRING, [MCRING])
    return [
        Step(f"{percent}% of {measure}", name, math.ceil(capacities[measure] * percent / 100))
        for measure, names in entrants.items()
        for percent in PERCENTS
        for name in names
    ]


def take_steps(plan: Plan, rig: Rig, workload: str, steps: list[Step]) -> None:
    proxies = {proxy.name: proxy for proxy in plan.proxies}
    for number in range(plan.rounds):
        for step in in_turns(steps, number):
            proxy, options = proxies[step.proxy], ["-o", str(step.rate)]
            step.samples.append(take_sample(plan, rig, workload, proxy, number, options))


def format_step(plan: Plan, workload: str, step: Step) -> str:
    served = median(s.requests / max(s.seconds, plan.seconds) for s in step.samples)
    seconds, p50, p99, late = (
        median(getattr(sample, figure) for sample in step.samples)
        for figure in ("seconds", "p50_microseconds", "p99_microseconds", "late_p99_microseconds")
    )
    notes = {"load behind": late > p99 / 2, "overloaded": seconds > 1.1 * plan.seconds}
    figures = (f"{figure:,.0f}" for figure in (step.rate, served, p50, p99, late))
    remark = ", ".join(note for note, applies in notes.items() if applies)
    return ROW.format(workload, step.load, step.proxy, *figures, remark).rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_plan_options(parser, workloads="rpc,multiget")
    parser.set_defaults(rounds=3, seconds=0.7)
    arguments = parser.parse_args()
    if arguments.tls:
        parser.error("an open loop cannot use TLS")
    plan = make_plan(parser, arguments)
    for workload in plan.workloads:
        if not able_proxies(plan, workload):
            raise BenchError(f"none of these proxies speaks the protocol of {workload}")

    results: list[dict[str, object]] = []
    save_results(arguments.json, plan, results)
    with planned_rig(plan) as rig:
        print(describe_plan(plan), LEGEND, HEADING, sep="\n\n", flush=True)
        for workload in plan.workloads:
            closed_loop = take_rounds(plan, rig, workload)
            capacities = {p.name: capacity(p, closed_loop) for p in able_proxies(plan, workload)}
            for name, rate in capacities.items():
                row = ROW.format(workload, "closed loop", name, "", f"{rate:,.0f}", *[""] * 4)
                print(row.rstrip(), flush=True)
            steps = plan_steps(capacities)
            take_steps(plan, rig, workload, steps)
            results.append(
                {"closed_loop": list(map(asdict, closed_loop)), "steps": list(map(asdict, steps))}
            )
            save_results(arguments.json, plan, results)
            print(*(format_step(plan, workload, step) for step in steps), "", sep="\n", flush=True)


if __name__ == "__main__":
    run_as_main(main)
