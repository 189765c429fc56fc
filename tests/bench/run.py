#!/usr/bin/python3
"""Compares mcring with other memcached proxies, by keys served per second of proxy CPU.

One proxy thread has a core to itself. The load and the memcached servers share another.
"""

import argparse
import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import picture
import programs
from measure import SERVER_COUNT, Plan, Sample, list_workloads, planned_rig, take_rounds
from processes import BenchError
from report import HEADING, Summary, describe_delay, format_summary, summarise


def microseconds(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(us|ms)", text.strip().lower())
    time = float(match[1]) * {"us": 1, "ms": 1000}[match[2]] if match else 0
    if not 1 <= time <= 100_000:
        raise argparse.ArgumentTypeError(f"'{text}' is not a time from 1us to 100ms")
    return round(time)


def add_plan_options(parser: argparse.ArgumentParser, workloads: str = "") -> None:
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--load", metavar="BIN", required=True, help="the load generator")
    add("--memcached-proxy", metavar="BIN", help="a memcached built with its proxy, as a peer")
    add("--baseline", metavar="BIN", help="another build of mcring, to compare with")
    add("--handover", action="store_true", help="also measure mcring with a server just added")
    add("--tls", action="store_true", help="also measure mcring with TLS from its clients")
    add("--two-threads", action="store_true", help="also measure mcring with two, on two cores")
    add("--delay", metavar="TIME", type=microseconds, help="of a round trip to a server, as in 1ms")
    add("--servers", metavar="N", type=int, default=SERVER_COUNT, help="default: %(default)s")
    add("--rounds", metavar="N", type=int, default=5, help="default: %(default)s")
    add("--seconds", metavar="S", type=float, default=2, help="of a sample; default: %(default)s")
    add("--workloads", metavar="A,B", default=workloads, help=f"default: {workloads or 'all'}")
    add("--proxies", metavar="A,B", help=f"of {', '.join(programs.ARGUMENTS)}; default: all given")
    add("--json", metavar="FILE", help="also write the results here, with every sample")


def find_program(name: str) -> str:
    # Debian puts nutcracker where only root's PATH looks.
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not path:
        raise BenchError(f"cannot find the program {name}")
    return path


def find_memcached() -> str:
    return find_program(os.environ.get("MCRING_MEMCACHED") or "memcached")


def version_of(memcached: str) -> str:
    return subprocess.run([memcached, "-V"], capture_output=True, text=True).stdout.strip()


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
        programs.TWO_THREADS: arguments.mcring if arguments.two_threads else None,
        programs.TWEMPROXY: "nutcracker",
        programs.MEMCACHED_PROXY: arguments.memcached_proxy,
    }
    given = [name for name, path in paths.items() if path]
    names = choose("proxy", arguments.proxies, paths) if arguments.proxies else given
    for name in names:
        if name not in given:
            raise BenchError(f"to measure the proxy {name}, give --{name}")
    return [programs.Proxy(name, find_program(paths[name])) for name in names]


def make_plan(
    parser: argparse.ArgumentParser, arguments: argparse.Namespace, known: list[str] | None = None
) -> Plan:
    """The workloads that are `known` are by default all that the load has."""
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 0.001 <= arguments.seconds <= 600:
        parser.error("--seconds must be from 0.001 to 600")
    if not 1 + arguments.handover <= arguments.servers <= 100:
        parser.error("--servers must be from 1 to 100, and a handover takes two")
    load, memcached = find_program(arguments.load), find_memcached()
    known = known or list_workloads(load)
    return Plan(
        load=load,
        memcached=memcached,
        proxies=choose_proxies(arguments),
        workloads=choose("workload", arguments.workloads, known) if arguments.workloads else known,
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        delay_microseconds=arguments.delay or 0,
        server_count=arguments.servers,
        server_version=version_of(memcached),
    )


def describe_plan(plan: Plan) -> str:
    where = describe_delay(plan.delay_microseconds)
    method = f"Medians of {plan.rounds} x {plan.seconds:g} s {where}, every reply checked."
    return f"{method} Servers: {plan.server_count} x {plan.server_version or 'memcached'}."


def save_results(path: str | None, plan: Plan, results: list[dict[str, object]]) -> None:
    """Called as results come, so that a bad path fails at once and an early end loses little."""
    with open(path or os.devnull, "w") as file:
        json.dump({"plan": dataclasses.asdict(plan), "results": results}, file, indent=2)


def run(plan: Plan, json_path: str | None) -> list[Summary]:
    summaries = []
    save_results(json_path, plan, [])
    with planned_rig(plan) as rig:
        print(describe_plan(plan), HEADING, sep="\n\n", flush=True)
        for workload in plan.workloads:
            summaries.append(summarise(workload, take_rounds(plan, rig, workload)))
            save_results(json_path, plan, [dataclasses.asdict(summary) for summary in summaries])
            names = [proxy.name for proxy in plan.proxies]
            print(format_summary(summaries[-1], names), end="\n\n", flush=True)
    return summaries


def recall(paths: list[str]) -> dict[int, list[Summary]]:
    """Prints saved runs again, and returns them by their delay."""
    runs: dict[int, list[Summary]] = {}
    for path in paths:
        try:
            saved = json.loads(Path(path).read_bytes())
            plan = Plan(**saved["plan"])
            names = [proxy["name"] for proxy in saved["plan"]["proxies"]]
            summaries = [
                summarise(result["workload"], [Sample(**sample) for sample in result["samples"]])
                for result in saved["results"]
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise BenchError(f"{path} is not what this command's --json writes: {error}") from None
        print(describe_plan(plan), HEADING, sep="\n\n")
        for summary in summaries:
            print(format_summary(summary, names), end="\n\n")
        runs.setdefault(plan.delay_microseconds, []).extend(summaries)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_plan_options(parser)
    add = parser.add_argument
    add("--svg", metavar="FILE", type=Path, help="draw the ratios to the better peer here")
    add("--from", dest="saved", metavar="FILE", nargs="+", help="run nothing: read --json's files")
    arguments = parser.parse_args()
    if arguments.svg and not arguments.svg.parent.is_dir():
        parser.error(f"--svg: there is no folder {arguments.svg.parent}")
    if arguments.saved:
        runs = recall(arguments.saved)
    else:
        plan = make_plan(parser, arguments)
        runs = {plan.delay_microseconds: run(plan, arguments.json)}
    if arguments.svg:
        arguments.svg.write_text(picture.as_svg(runs), encoding="utf-8")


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
