"""Checks every reply that concurrent clients get from mcring through outages and resizes.

It fails on a stale or wrong reply, on a miss or an error that no fault explains, and on too few
hits. A seed fixes the random choices, but not the timing. Start it with `./dev history`.
"""

import argparse
import contextlib
import gc
import io
import random
import resource
import signal
import sys
import tempfile
import threading
import traceback
from collections import Counter
from pathlib import Path

from harness import Ports, Rig, in_background
from history import Failure, History
from schedule import ACTIONS, Schedule
from stage import WORKERS, Stage
from visitor import COUNTERS, LOCKS, VALUES, Visitor

CLIENTS = 6
# For each limits.journal, the least share of hits among reads of keys that were stored. In calm,
# only values that an earlier fault took may miss. A journal that overflows loses most guests.
HITS_LEAST = {"32MB": {"calm": 0.7, "faults": 0.2}, "1KB": {"calm": 0.7, "faults": 0.02}}


def keep_visiting(visitor: Visitor, stop: threading.Event) -> None:
    try:
        while not stop.is_set():
            visitor.visit()
    finally:
        stop.set()


def play(stage: Stage, history: History, seconds: float, seed: int, actions: str) -> None:
    stop = threading.Event()
    visitors = [Visitor(n, stage.proxy.connect(), history, seed) for n in range(WORKERS + CLIENTS)]
    visits = [in_background(keep_visiting, visitor, stop) for visitor in visitors[WORKERS:]]
    try:
        Schedule(stage, history, visitors[:WORKERS], stop, seed).run(seconds, ACTIONS[actions])
    finally:
        stop.set()
        for visit in visits:
            visit.result()


def check_hits(tally: Counter[str], journal: str) -> None:
    for weather, least in HITS_LEAST[journal].items():
        hits, reads = tally[f"hits in {weather}"], tally[f"reads in {weather}"]
        if hits <= least * reads and (reads or weather == "calm"):
            raise Failure(f"too few hits in {weather}: {hits} of {reads} reads of stored keys")


def summarise(history: History) -> None:
    groups: dict[str, list[str]] = {}
    for name, count in sorted(history.tally.items()):
        group, _, kind = name.partition(" ")
        groups.setdefault(group, []).append(f"{count:,} {kind}")
    for group, counts in groups.items():
        print(f"{group:10}", ", ".join(counts))


def check(arguments: argparse.Namespace, history: History, log: io.StringIO) -> None:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The rig prints the end of the proxy's log as it stops.
        stack.enter_context(contextlib.redirect_stdout(log))
        rig = stack.enter_context(Rig(arguments.mcring, stack.enter_context(Ports()), directory))
        stage = Stage(rig, arguments.journal, history)
        play(stage, history, arguments.seconds, arguments.seed, arguments.actions)
    check_hits(history.tally, arguments.journal)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev history", description=__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=60, help="start no action after this long (default: 60)")
    add("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    add("--actions", choices=ACTIONS, default="all", help="mixed: both at once (default: all)")
    add("--journal", choices=HITS_LEAST, default="32MB", help="limits.journal (default: 32MB)")
    add("--verbose", action="store_true", help="print each action as it happens")
    add("--mcring", type=Path, required=True, help="the program to check")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    print(f"seed {arguments.seed}, journal {arguments.journal}, actions {arguments.actions}",
          flush=True)
    history, log = History(VALUES + LOCKS, COUNTERS), io.StringIO()
    history.is_verbose = arguments.verbose
    # The relays stop while the collector runs, so it is spared all that has been imported.
    gc.freeze()
    try:
        check(arguments, history, log)
    except Failure as failure:
        print(f"FAILED: {failure}")
    except KeyboardInterrupt:
        print("FAILED: interrupted")
    except (AssertionError, OSError):
        print("FAILED:", traceback.format_exc())
    else:
        summarise(history)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"passed in {history.now():.0f} s; the checker itself took {peak} MB")
        return 0
    print("The latest actions:", *history.events, sep="\n")
    print(f"The end of the proxy's log:\n{log.getvalue()}")
    summarise(history)
    return 1


if __name__ == "__main__":
    sys.exit(main())
