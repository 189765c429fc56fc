"""Checks every reply that concurrent clients get from mcring through outages and resizes.

It fails on a stale or wrong reply, on a miss or an error that no fault explains, and on too few
hits. A seed fixes the random choices, but not the timing. Start it with `./dev history`, or
with `./dev soak`, which goes gently and also fails if the proxy's memory or descriptors grow.
"""

import argparse
import contextlib
import functools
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
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from bystander import Bystander
from cast import PARTS, Node, start_cast
from contention import Contention
from dialects import DIALECTS
from footprint import Footprint
from harness import Ports, Rig, in_background
from history import Failure, History
from line import Line
from member import WORKERS
from pool_option import add_pool_option
from schedule import ACTIONS, ACTIONS_FOR_SEVERAL, ACTIONS_ON_THE_PROXY, SUCCESSIONS, Schedule
from stage import Stage
from visitor import BURSTS, COUNTERS, LARGE, LOCKS, VALUES, Visitor
from zone_schedule import ZONE_ACTIONS, ZONE_ACTIONS_FOR_SEVERAL, ZoneSchedule
from zone_stage import ZoneStage

CONDITIONS = [*PARTS, *BURSTS]
CLIENTS_LEAST = 6  # each dialect, with TLS and without
PROXIES_MAX = 8
# The mean seconds between two turns.
SOAK_PAUSE, BYSTANDER_PAUSE, SAMPLING_PAUSE = 0.03, 0.1, 0.2
# A soak has ten parts, unless they would be shorter than this.
PART_SECONDS_LEAST = 3
# For each limits.journal, the least share of hits among reads of keys that were stored. In calm,
# only values that an earlier fault took may miss. A journal that overflows loses most guests.
HITS_LEAST = {None: {"calm": 0.7, "faults": 0.2}, "1KB": {"calm": 0.7, "faults": 0.02}}
# One short outage has mostly first reads, which miss. So with fewer reads, the share is less too.
READS_IN_FAULTS_ENOUGH = 2000


class Actor:
    """Takes turns on a thread of its own. Its failure stops the run, and `done` has it."""

    def __init__(self, act: Callable[[], None], pause: float, stop: threading.Event) -> None:
        self.turn = threading.Lock()
        self.done = in_background(self._run, act, pause, stop)

    def _run(self, act: Callable[[], None], pause: float, stop: threading.Event) -> None:
        try:
            while not stop.wait(random.uniform(0, 2 * pause)):
                with self.turn:
                    act()
        finally:
            stop.set()


@contextlib.contextmanager
def held(actors: list[Actor]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for actor in actors:
            stack.enter_context(actor.turn)
        yield


def decks(arguments: argparse.Namespace) -> dict[str, list[Callable[[Any], None]]]:
    if arguments.zones:
        return ZONE_ACTIONS if arguments.proxies == 1 else ZONE_ACTIONS_FOR_SEVERAL
    return ACTIONS if arguments.proxies == 1 else ACTIONS_FOR_SEVERAL


def choose_deck(arguments: argparse.Namespace) -> list[Callable[[Any], None]]:
    deck = decks(arguments)[arguments.actions]
    return [action for action in deck if not (arguments.soak and action in SUCCESSIONS)]


def play(stage: Stage, history: History, arguments: argparse.Namespace, output: TextIO) -> None:
    stop, seed = threading.Event(), arguments.seed
    with contextlib.ExitStack() as stack:
        members, conditions = stage.members, arguments.conditions
        visitors = []
        clients = max(CLIENTS_LEAST, 2 * len(members))
        for n in range(WORKERS + clients):
            member = members[n % len(members)]
            plain = "unix" if "unix" in conditions and n % 2 else "tcp"
            transport = "tls" if n >= WORKERS + clients // 2 else plain
            line = stack.enter_context(contextlib.closing(Line(member, transport)))
            # The workers take clients in turn, and each is to have every dialect.
            dialect = DIALECTS[(n + n // WORKERS) % len(DIALECTS)]
            visitors.append(Visitor(n, line, dialect, history, seed))
        actors: list[Actor] = []
        crowd, deck = visitors[:WORKERS], choose_deck(arguments)
        stack.callback(stop.set)
        kind = ZoneSchedule if arguments.zones else Schedule
        schedule = kind(stage, history, crowd, lambda: held(actors), stop, seed, deck)
        for visitor in visitors[WORKERS:]:
            visit = functools.partial(visitor.visit, conditions)
            actors.append(Actor(visit, SOAK_PAUSE * arguments.soak, stop))
        actors.append(Actor(Bystander(members, history, seed).visit, BYSTANDER_PAUSE, stop))
        try:
            if arguments.soak:
                footprint = Footprint(stage, len(visitors), output)
                soak(schedule, actors, footprint, stop, arguments.seconds)
            else:
                schedule.run(history.now() + arguments.seconds)
        finally:
            stop.set()
            for actor in actors:
                actor.done.result()


def soak(
    schedule: Schedule,
    actors: list[Actor],
    footprint: Footprint,
    stop: threading.Event,
    seconds: float,
) -> None:
    history, start = schedule.history, schedule.history.now()
    actors.append(Actor(footprint.sample, SAMPLING_PAUSE, stop))
    parts = max(2, min(10, int(seconds // PART_SECONDS_LEAST)))
    for part in range(1, parts + 1):
        schedule.run(start + seconds * part / parts)
        if stop.is_set():
            return
        with held(actors):
            footprint.take_quiet_point(history.now() - start, history.accesses)
    footprint.check()


def check_hits(tally: Counter[str], journal: str | None) -> None:
    for weather, least in HITS_LEAST[journal].items():
        hits, reads = tally[f"hits in {weather}"], tally[f"reads in {weather}"]
        if weather == "faults":
            least *= min(1, reads / READS_IN_FAULTS_ENOUGH)
        if hits <= least * reads and (reads >= 100 or weather == "calm"):
            raise Failure(f"too few hits in {weather}: {hits} of {reads} reads of stored keys")


def summarise(history: History) -> None:
    groups: dict[str, list[str]] = {}
    for name, count in sorted((+history.tally).items()):
        group, _, kind = name.partition(" ")
        groups.setdefault(group, []).append(f"{count:,} {kind}")
    for group, counts in groups.items():
        print(f"{group:10}", ", ".join(counts))


def check(arguments: argparse.Namespace, history: History, log: io.StringIO) -> None:
    output = sys.stdout
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The rig prints the end of the proxy's log as it stops.
        stack.enter_context(contextlib.redirect_stdout(log))
        rig = stack.enter_context(Rig(arguments.mcring, stack.enter_context(Ports()), directory))
        cast = stack.enter_context(start_cast(rig, arguments.conditions))
        has_state = arguments.actions in ("all", *ACTIONS_ON_THE_PROXY) and not arguments.stateless
        common = rig, cast, arguments.proxies, arguments.journal, history, has_state, arguments.pool
        stage = ZoneStage(*common, arguments.zones) if arguments.zones else Stage(*common)
        play(stage, history, arguments, output)
        history.tally["full evictions"] = count_evictions(cast)
    check_hits(history.tally, arguments.journal)


def count_evictions(cast: list[Node]) -> int:
    """Since each server last started. Only one that is meant to be full may have any."""
    counts = {node: node.server.stat("evictions") for node in cast if not node.is_off}
    if any(count and not node.evicts for node, count in counts.items()):
        raise Failure("a server that should have had room evicted keys")
    return sum(counts.values())


def parse_conditions(text: str) -> list[str]:
    names = CONDITIONS if text == "all" else [] if text == "none" else text.split(",")
    if not set(names) <= set(CONDITIONS):
        raise argparse.ArgumentTypeError(f"give all, none or some of {','.join(CONDITIONS)}")
    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev history|soak", description=__doc__)
    add = parser.add_argument
    add("--soak", action="store_true", help=argparse.SUPPRESS)
    add("--seconds", type=float, help="start no action after this long (default: 60; a soak, 3600)")
    add("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    add("--proxies", type=int, choices=range(1, PROXIES_MAX + 1), default=1, metavar="N",
        help="several get each change at different moments, and meet faults only with --zones "
        "(default: 1)")
    add("--zones", type=int, choices=(2, 3), help="the pool starts with this many (default: none)")
    add("--actions", choices=ACTIONS | ACTIONS_FOR_SEVERAL | ZONE_ACTIONS, default="all",
        help="mixed: faults and resizes at once; upgrades, stops and kills: of the proxy; "
        "successions: those three; overlaps: for several proxies; losses, restarts "
        "and shapes: for zones (default: all)")
    add("--with", dest="conditions", type=parse_conditions, default="all", metavar="LIST",
        help=f"none, or some of {','.join(CONDITIONS)} (default: all)")
    add("--journal", choices=["1KB"], help="a limits.journal that overflows")
    add("--stateless", action="store_true", help="no state_dir, so that stops and kills fail")
    add_pool_option(parser)
    add("--verbose", action="store_true", help="print each action as it happens")
    add("--mcring", type=Path, required=True, help="the program to check")
    arguments = parser.parse_args()
    if arguments.seconds is None:
        arguments.seconds = 3600 if arguments.soak else 60
    if not 0 < arguments.seconds <= 7 * 86400:
        parser.error("--seconds must be above 0, and at most a week")
    if arguments.actions not in decks(arguments):
        among = ", ".join(decks(arguments))
        parser.error(f"with these --proxies and --zones, --actions is one of {among}")
    if arguments.soak and arguments.actions in ACTIONS_ON_THE_PROXY:
        parser.error("a soak measures one process, so it cannot replace the proxy")
    if arguments.actions == "slowdowns" and "slow" not in arguments.conditions:
        parser.error("--actions slowdowns needs --with slow")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    print(f"seed {arguments.seed}, proxies {arguments.proxies}, actions {arguments.actions},",
          f"zones {arguments.zones or 'none'},",
          f"with {','.join(arguments.conditions) or 'none'},",
          f"journal {arguments.journal or 'default'}", flush=True)
    history, log = History(VALUES + LOCKS + LARGE, COUNTERS), io.StringIO()
    history.is_verbose = arguments.verbose
    if arguments.zones and arguments.proxies > 1:
        history.contention = Contention()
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
    print(f"The end of each proxy's log, the last proxy's first:\n{log.getvalue()}")
    summarise(history)
    return 1


if __name__ == "__main__":
    sys.exit(main())
