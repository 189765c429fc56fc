#!/usr/bin/python3
"""Compares mcring with other memcached proxies, by keys served per second of proxy CPU.

One proxy thread has a core to itself. The load and four memcached servers share another.
"""

import argparse
import dataclasses
import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Collection

import programs
from measure import Plan, list_workloads, planned_rig, take_rounds
from processes import BenchError
from report import HEADING, format_summary, summarise


def microseconds(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(us|ms)", text.strip().lower())
    time = float(match[1]) * {"us": 1, "ms": 1000}[match[2]] if match else 0
    if not 1 <= time <= 100_000:
        raise argparse.ArgumentTypeError(f"'{text}' is not a time from 1us to 100ms")
    return round(time)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--load", metavar="BIN", required=True, help="the load generator")
    add("--memcached-proxy", metavar="BIN", help="a memcached built with its proxy, as a peer")
    add("--baseline", metavar="BIN", help="another build of mcring, to compare with")
    add("--handover", action="store_true", help="also measure mcring with a server just added")
    add("--tls", action="store_true", help="also measure mcring with TLS from its clients")
    add("--delay", metavar="TIME", type=microseconds, help="of a round trip to a server, as in 1ms")
    add("--rounds", metavar="N", type=int, default=5, help="default: %(default)s")
    add("--seconds", metavar="S", type=float, default=2, help="of a sample; default: %(default)s")
    add("--workloads", metavar="A,B", help="default: all")
    add("--proxies", metavar="A,B", help=f"of {', '.join(programs.ARGUMENTS)}; default: all given")
    add("--json", metavar="FILE", help="also write the results here, with every sample")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 0.001 <= arguments.seconds <= 600:
        parser.error("--seconds must be from 0.001 to 600")
    return arguments


def find_program(name: str) -> str:
    # Debian puts nutcracker where only root's PATH looks.
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not path:
        raise BenchError(f"cannot find the program {name}")
    return path


def choose(kind: str, names: str, known: Collection[str]) -> list[str]:
    chosen = list(dict.fromkeys(name.strip().lower() for name in names.split(",")))
    for name in chosen:
        if name not in known:
            raise BenchError(f"no {kind} '{name}'; choose from {', '.join(known)}")
    return chosen


def choose_proxies(arguments: argparse.Namespace) -> list[programs.Proxy]:
    paths = {
        programs.MCRING: arguments.mcring,
        programs.BASELINE: arguments.baseline,
        programs.HANDOVER: arguments.mcring if arguments.handover else None,
        programs.TLS: arguments.mcring if arguments.tls else None,
        programs.TWEMPROXY: "nutcracker",
        programs.MEMCACHED_PROXY: arguments.memcached_proxy,
    }
    given = [name for name, path in paths.items() if path]
    names = choose("proxy", arguments.proxies, paths) if arguments.proxies else given
    for name in names:
        if name not in given:
            raise BenchError(f"to measure the proxy {name}, give --{name}")
    return [programs.Proxy(name, find_program(paths[name])) for name in names]


def make_plan(arguments: argparse.Namespace) -> Plan:
    load = find_program(arguments.load)
    known = list_workloads(load)
    return Plan(
        load=load,
        memcached=find_program("memcached"),
        proxies=choose_proxies(arguments),
        workloads=choose("workload", arguments.workloads, known) if arguments.workloads else known,
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        delay_microseconds=arguments.delay or 0,
    )


def run(plan: Plan, json_path: str) -> None:
    """Saves the results as they come: a bad path fails at once, and an early end loses little."""
    summaries: list[dict[str, object]] = []

    def save() -> None:
        with open(json_path, "w") as file:
            json.dump({"plan": dataclasses.asdict(plan), "results": summaries}, file, indent=2)

    save()
    with planned_rig(plan) as rig:
        delay = plan.delay_microseconds / 1000
        where = f"with {delay:g} ms of delay" if delay else "on loopback"
        print(f"Medians of {plan.rounds} x {plan.seconds:g} s {where}, every reply checked.\n")
        print(HEADING, flush=True)
        for workload in plan.workloads:
            summary = summarise(workload, take_rounds(plan, rig, workload))
            summaries.append(dataclasses.asdict(summary))
            save()
            print(format_summary(summary), end="\n\n", flush=True)


def main() -> None:
    arguments = parse_arguments()
    run(make_plan(arguments), arguments.json or os.devnull)


def run_as_main(benchmark: Callable[[], None]) -> None:
    """Makes a signal unwind the benchmark, and a failure end it with a message."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    try:
        benchmark()
    except (BenchError, OSError) as error:
        sys.exit("\n  ".join([f"bench: {error}", *getattr(error, "__notes__", [])]))


if __name__ == "__main__":
    run_as_main(main)
