"""Checks every reply that a cluster's members give while servers, members and etcd fail.

It fails on any stale or wrong reply. It also fails on a miss, an error, a lost increment or a lock
with two holders, unless a server or a member has a fault. A seed fixes the order of the actions,
but not the timing. `./dev soak --cluster` goes gently, with zones and logins, and also fails if
memory or descriptors grow.
"""

import argparse
import contextlib
import gc
import io
import random
import shutil
import signal
import sys
import tempfile
import textwrap
import threading
import time
import traceback
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from cluster_client import Customer
from cluster_footprint import Footprint
from cluster_ledger import Ledger, Weather
from cluster_schedule import DECKS, Schedule, Stopped, deal
from cluster_stage import Stage
from harness import Ports, Rig, in_background
from history import Failure
from pool_option import add_pool_option

CLIENTS_EACH = 2
PAUSE = 0.005  # the mean seconds between two turns of a client
SOAK_PAUSE = 0.04
SOAK_PARTS = 10
DEFAULTS = {"seconds": 60, "proxies": 5}
SOAK_DEFAULTS = {"seconds": 3600, "proxies": 3, "zones": 2, "logins": True}
SNAPSHOT_ROUNDS = 5
# The least share of hits among reads of stored keys, if there were enough to tell.
HITS_LEAST = {Weather.CALM: 0.9, Weather.LOSS: 0.9, Weather.FAULTS: 0.2}
READS_ENOUGH = 2000


@contextlib.contextmanager
def visiting(
    stage: Stage, customers: list[Customer], pause: float, stop: threading.Event
) -> Iterator[None]:
    """A client's failure sets `stop`, and is raised on leaving."""
    done = threading.Event()
    failures: list[Exception] = []

    def visit(customer: Customer) -> None:
        try:
            while not done.wait(random.uniform(0, 2 * pause)):
                customer.visit()
        except Exception as failure:
            failures.append(failure)
            done.set()
            stop.set()

    def watch_for_stalls() -> None:
        while not done.wait(0.05):
            stage.ledger.wake()
        stage.ledger.wake(is_watched=False)

    threads = [in_background(visit, customer) for customer in customers]
    threads.append(in_background(watch_for_stalls))
    try:
        with contextlib.suppress(Stopped):
            yield
    finally:
        done.set()
    # After a failure, a client may be waiting for a member that nobody will thaw.
    while not failures and not all(thread.done() for thread in threads):
        time.sleep(PAUSE)
    if failures:
        raise failures[0]


def play(stage: Stage, arguments: argparse.Namespace) -> None:
    ledger, stop, chance = stage.ledger, threading.Event(), random.Random(arguments.seed)
    schedule = Schedule(stage, arguments, stop)
    seats = stage.seats * CLIENTS_EACH
    customers = [Customer(seat, ledger, random.Random(chance.random())) for seat in seats]
    footprint = Footprint(stage) if arguments.soak else None
    start = ledger.now()
    for number, round_ in enumerate(deal(arguments.actions, bool(arguments.zones), chance)):
        if number % SNAPSHOT_ROUNDS == 0:
            schedule.take_snapshot()
        ledger.set_weather(Weather.CALM)
        customers[number % len(customers)].stock()
        names = ", ".join(action.__name__ for action in round_.actions)
        ledger.note(f"ROUND {number}, {round_.weather.value}: {names}")
        ledger.set_weather(round_.weather)
        with visiting(stage, customers, SOAK_PAUSE if footprint else PAUSE, stop):
            schedule.play(round_)
        for customer in customers[: len(stage.seats)]:
            customer.audit()
        ledger.tally[f"rounds of {round_.weather.value}"] += 1
        progress = (ledger.now() - start) / arguments.seconds
        if footprint and progress * SOAK_PARTS > len(footprint.readings) + 1:
            assert all(customer.connect() for customer in customers)
            footprint.take_quiet_point()
        if progress > 1 and (not footprint or len(footprint.readings) > 1):
            break
    if footprint:
        footprint.check()
    for customer in customers:
        customer.close()
    for weather, least in HITS_LEAST.items():
        hits, misses = (ledger.tally[f"{what} in {weather.value}"] for what in ("hits", "misses"))
        if hits + misses >= READS_ENOUGH and hits < least * (hits + misses):
            raise Failure(f"too few hits in {weather.value}: {hits} of {hits + misses} reads")


def check(arguments: argparse.Namespace, ledger: Ledger, directory: Path) -> None:
    with (
        contextlib.redirect_stdout(io.StringIO()),  # A proxy prints its log as it stops.
        Ports() as ports,
        Rig(arguments.mcring, ports, directory) as rig,
    ):
        stage = Stage(rig, ledger, arguments)
        try:
            play(stage, arguments)
        except BaseException:
            stage.record()
            raise


def summarise(ledger: Ledger) -> None:
    groups: dict[str, dict[str, int]] = {}
    for name, count in sorted(ledger.tally.copy().items()):
        group, _, kind = name.partition(" ")
        groups.setdefault(group, {})[kind] = count
    for group, counts in groups.items():
        parts = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        line = f"{group:11}{sum(counts.values()):,}: {parts}"
        print(textwrap.fill(line, 100, subsequent_indent=" " * 11))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev history|soak --cluster", description=__doc__)
    add = parser.add_argument
    add("--cluster", action="store_true", help=argparse.SUPPRESS)
    add("--soak", action="store_true", help=argparse.SUPPRESS)
    # To show that the checker fails.
    add("--without-cluster", action="store_true", help=argparse.SUPPRESS)
    add("--seconds", type=float,
        help="start no round after this long (default: 60; a soak, 3600)")
    add("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    add("--proxies", type=int, choices=range(1, 17), metavar="N", help="default: 5; a soak, 3")
    add("--etcd-nodes", type=int, choices=(1, 3, 5), default=3, help="default: 3")
    add("--zones", type=int, choices=(2, 3), help="the pool's zones (default: none; a soak, 2)")
    add("--logins", action=argparse.BooleanOptionalAction,
        help="clients log in to members, and members to servers (default: only in a soak)")
    add_pool_option(parser)
    add("--actions", default="all", metavar="DECK,...",
        help=f"all (the default), or some of {', '.join(DECKS)}; losses needs --zones")
    add("--lease", type=lambda text: float(text.removesuffix("s")), default=5.0, metavar="SECONDS",
        help="cluster.lease, by which the length of each fault goes too (default: 5)")
    add("--journal", choices=["1KB"], help="a limits.journal that overflows")
    add("--late", choices=("none", "some", "all"), default="some",
        help="which cuts may deliver what they held as they heal; some: those that overlap no "
        "other action, and leave the member a server or etcd (default: some)")
    add("--verbose", action="store_true", help="print each action as it happens")
    add("--mcring", type=Path, required=True, help="the program to check")
    parser.set_defaults(**SOAK_DEFAULTS if "--soak" in sys.argv else DEFAULTS)
    arguments = parser.parse_args()
    if arguments.soak and arguments.proxies < 2:
        parser.error("a soak needs two proxies or more, since it never replaces the first")
    if not 0 < arguments.seconds <= 7 * 86400:
        parser.error("--seconds must be above 0, and at most a week")
    if not 1 <= arguments.lease <= 10:
        parser.error("--lease must be from 1 to 10 seconds")
    decks = [deck for deck in DECKS if arguments.zones or deck != "losses"]
    arguments.actions = decks if arguments.actions == "all" else arguments.actions.split(",")
    if not set(arguments.actions) <= set(decks):
        parser.error(f"with these --zones, --actions is all, or some of {', '.join(decks)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"seed {arguments.seed}, proxies {arguments.proxies}, lease {arguments.lease:g} s,",
          f"zones {arguments.zones or 'none'}, journal {arguments.journal or 'default'},",
          f"logins {'on' if arguments.logins else 'off'}, pool {arguments.pool or 'default'},",
          f"actions {','.join(arguments.actions)}", flush=True)
    ledger = Ledger(arguments.verbose)
    ledger.note(f"the time is {datetime.now(timezone.utc):%H:%M:%S.%f} UTC")
    began = ledger.events[0]
    directory = Path(tempfile.mkdtemp(prefix="mcring-cluster-"))
    # The relays stop while the collector runs, so it is spared all that has been imported.
    gc.freeze()
    try:
        check(arguments, ledger, directory)
    except Failure as failure:
        verdict = str(failure)
    except KeyboardInterrupt:
        verdict = "interrupted"
    except Exception:
        verdict = traceback.format_exc()
    else:
        shutil.rmtree(directory)
        summarise(ledger)
        print(f"passed in {ledger.now():.0f} s")
        return 0
    events = dict.fromkeys([began, *ledger.events])
    report = "\n".join([f"FAILED: {verdict}", "The latest actions:", *events])
    (directory / "failure.txt").write_text(report + "\n")
    print(report)
    summarise(ledger)
    print(f"The members' logs and status, and what etcd held, are in {directory}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
