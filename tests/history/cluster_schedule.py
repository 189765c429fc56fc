"""What happens to a cluster. An action heals what it broke, and yields the seconds that it lets
pass, so that several can overlap on one thread."""

import argparse
import contextlib
import json
import heapq
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

from cluster_ledger import Weather
from cluster_stage import SETTLE_SECONDS, Layout, Seat, Stage
from harness.shared_relay import Link, SharedRelay
from history import Failure

T = TypeVar("T")
Steps = Iterator[float]
Action = Callable[["Schedule"], Steps]

POLL_SECONDS = 0.02
# For a member to start, stop or upgrade, which other faults may hold up.
MEMBER_SECONDS = 90
FILE_CHANGED = "the file has changed since it was checked"


class Stopped(Exception):
    """A client has failed, and knows why."""


class Round(NamedTuple):
    actions: list[Action]
    weather: Weather


class Schedule:
    def __init__(self, stage: Stage, arguments: argparse.Namespace, stop: threading.Event) -> None:
        self.stage = stage
        self.note = stage.ledger.note
        self.random = Random(arguments.seed)
        self.lease: float = arguments.lease
        self._late: str = arguments.late
        self._stop = stop
        self._round = Round([], Weather.CALM)
        self._busy: set[object] = set()  # what some action is disturbing
        self._snapshots: list[Path] = []

    def play(self, round_: Round) -> None:
        """Returns once all is healed, and `mcring wait` has succeeded for every member."""
        self._round = round_
        if Schedule.restore_etcd in round_.actions and not self._snapshots:
            self.take_snapshot()
        for action in round_.actions:
            self.stage.ledger.tally[f"actions {action.__name__}"] += 1
        starts = [0.3] + [self.random.uniform(0.3, self.lease) for _ in round_.actions[1:]]
        self._interleave(zip(starts, (action(self) for action in round_.actions)))
        self._interleave([(0, self._settle())])
        for seat in self.stage.seats:
            seat.is_excused = False

    def take_snapshot(self) -> None:
        """The first is kept, and the latest."""
        if len(self._snapshots) > 1:
            shutil.rmtree(self._snapshots.pop())
        self._snapshots.append(self.stage.etcd.snapshot())
        self.note(f"etcd's {self._snapshots[-1].name} is taken")

    def _interleave(self, plans: Iterable[tuple[float, Steps]]) -> None:
        now = self.stage.ledger.now
        queue = sorted((now() + start, n, steps) for n, (start, steps) in enumerate(plans))
        try:
            while queue:
                due, number, steps = queue[0]
                if self._stop.wait(min(POLL_SECONDS, due - now())):
                    raise Stopped
                self.stage.poll()
                if due <= now():
                    heapq.heappop(queue)
                    if (pause := next(steps, None)) is not None:
                        heapq.heappush(queue, (now() + pause, number, steps))
        finally:
            queue.clear()

    def _until(self, condition: Callable[[], object], what: str) -> Steps:
        deadline = self.stage.ledger.now() + MEMBER_SECONDS
        while not condition():
            if self.stage.ledger.now() > deadline:
                raise Failure(f"gave up waiting for {what}")
            yield POLL_SECONDS

    def _settle(self) -> Steps:
        seats = self.stage.seats
        yield from self._until(lambda: not any(s.needs_reload for s in seats), "the reloads")
        self.note("all is healed")
        for seat in seats:
            waiting = self.stage.ask(seat, "wait", f"--timeout={SETTLE_SECONDS}s")
            try:
                while waiting.poll() is None:
                    yield POLL_SECONDS
            finally:
                waiting.kill()
            if waiting.wait() != 0:
                said = seat.proxy.path.with_suffix(".wait").read_text()
                raise Failure(f"`mcring wait` failed for {seat}:\n{said[-2000:]}")
        self.note("all is settled")

    # Choices

    def _span(self) -> float:
        """Too short to be noticed, about as long as that takes, or longer than any wait."""
        low, high = self.random.choice([(0.01, 0.2), (0.2, 1), (0.2, 1), (1, 2)])
        return self.lease * self.random.uniform(low, high)

    def _take(self, choices: Sequence[T], use: Callable[[T], Steps]) -> Steps:
        """Waits for one that no other action has."""
        yield from self._until(lambda: not self._busy.issuperset(choices), "another action")
        chosen = self.random.choice([each for each in choices if each not in self._busy])
        self._busy.add(chosen)
        yield from use(chosen)
        self._busy.remove(chosen)

    def _on_server(self, use: Callable[[int], Steps]) -> Steps:
        return self._take(sorted(self.stage.layout), use)

    def _on_member(
        self, use: Callable[[Seat], Steps], coordinator_share: float = 0.25, replaces: bool = False
    ) -> Steps:
        seats = self.stage.replaceable if replaces else self.stage.seats
        seat = self.stage.coordinator() if self.random.random() < coordinator_share else None
        if seat and seat in seats:
            self.note(f"{seat} is the coordinator")
            seats = [seat]
        return self._take(seats, use)

    def _on_etcd(self, use: Callable[[], Steps]) -> Steps:
        return self._take([self.stage.etcd], lambda _: use())

    def _name(self, numbers: Iterable[int]) -> str:
        return "server " + ", ".join(self.stage.relays[number].address for number in numbers)

    # Servers

    def _kill(self, numbers: Sequence[int], seconds: float) -> Steps:
        self.note(f"{self._name(numbers)} is killed")
        for number in numbers:
            self.stage.servers[number].kill()
        yield seconds
        for number in numbers:
            self.stage.servers[number].start()
        self.note(f"{self._name(numbers)} is started")

    def _freeze(self, numbers: Sequence[int]) -> Steps:
        self.note(f"{self._name(numbers)} is frozen")
        for number in numbers:
            self.stage.servers[number].freeze()
        yield self._span()
        for number in numbers:
            self.stage.servers[number].thaw()
        self.note(f"{self._name(numbers)} is thawed")

    def _cut(self, links: Sequence[Link | SharedRelay], what: str, may_be_late: bool) -> Steps:
        """No proxy can stop a write that outlives its sender's membership, so what was held is
        delivered only where nothing else happens, unless --late says otherwise."""
        how = self.random.choice(["held", "held", "refused", "replies held"])
        self.note(f"{what}: {how}")
        for link in links:
            if how == "refused":
                link.refuse()
            else:
                link.hold(requests=how == "held")
        yield self._span()
        is_alone = may_be_late and len(self._round.actions) == 1
        may_deliver = self._late == "all" or self._late == "some" and is_alone
        delivers = self.random.random() < 0.5 and may_deliver
        for link in links:
            if not delivers:
                link.cut()
            link.release()
            if how == "refused" and isinstance(link, SharedRelay):
                link.listen()
        self.note(f"{what}: healed, and what was held is {'delivered' if delivers else 'dropped'}")

    def _cut_from_all(self, numbers: Sequence[int]) -> Steps:
        relays = [self.stage.relays[number] for number in numbers]
        return self._cut(relays, f"{self._name(numbers)} is cut from all", may_be_late=True)

    def kill_server(self) -> Steps:
        return self._on_server(lambda number: self._kill([number], self._span()))

    def restart_server(self) -> Steps:
        return self._on_server(lambda number: self._kill([number], 0))

    def freeze_server(self) -> Steps:
        return self._on_server(lambda number: self._freeze([number]))

    def cut_server(self) -> Steps:
        return self._on_server(lambda number: self._cut_from_all([number]))

    def lose_zone(self) -> Steps:
        numbers = self.random.choice(list(self.stage.zones.values()))
        ways = [self._kill(numbers, self._span()), self._freeze(numbers)]
        yield from self._until(lambda: not self._busy & set(numbers), "another action")
        self._busy |= set(numbers)
        yield from self.random.choice([*ways, self._cut_from_all(numbers)])
        self._busy -= set(numbers)

    # Members

    def cut_member_from_server(self) -> Steps:
        def cut(number: int) -> Steps:
            seat = self.random.choice(self.stage.seats)
            link = self.stage.relays[number].of(seat.proxy)
            return self._cut([link], f"{seat} is cut from {self._name([number])}", may_be_late=True)

        return self._on_server(cut)

    def cut_member_from_etcd(self) -> Steps:
        def cut(seat: Seat) -> Steps:
            links = self.stage.members.etcd_links(seat.proxy)
            return self._cut(links, f"{seat} is cut from etcd", may_be_late=True)

        return self._on_member(cut)

    def isolate_member(self) -> Steps:
        def cut(seat: Seat) -> Steps:
            links = self.stage.members.etcd_links(seat.proxy)
            links += [relay.of(seat.proxy) for relay in self.stage.relays]
            return self._cut(links, f"{seat} is cut from everything", may_be_late=False)

        return self._on_member(cut)

    def pause_member(self) -> Steps:
        def pause(seat: Seat) -> Steps:
            self.note(f"{seat} is paused")
            seat.proxy.freeze()
            yield self.lease * self.random.choice([0.3, 1.1, 1.5, 2.5])
            seat.proxy.thaw()
            self.note(f"{seat} goes on")

        return self._on_member(pause)

    def _replace(self, seat: Seat, signal_: signal.Signals) -> Steps:
        self.note(f"{seat} gets {signal_.name}")
        seat.end(signal_)
        yield from self._until(lambda: seat.proxy.process.poll() is not None, f"{seat} to exit")
        if (status := seat.proxy.wait()) != 0 and signal_ == signal.SIGTERM:
            raise Failure(f"{seat} stopped with status {status}")
        yield self.random.choice([0, self._span()])
        # With etcd away, a newcomer may serve only if no change is under way.
        actions = set(self._round.actions)
        seat.is_excused |= bool(actions & set(ETCD)) and bool(actions & set(RESIZES))
        seat.start()
        self.note(f"{seat} is started")
        yield from self._until(lambda: seat.is_serving, f"{seat} to be ready")
        self.note(f"{seat} is ready")

    def _replace_one(self, signal_: signal.Signals, coordinator_share: float = 0.25) -> Steps:
        replace = partial(self._replace, signal_=signal_)
        return self._on_member(replace, coordinator_share, replaces=True)

    def kill_member(self) -> Steps:
        return self._replace_one(signal.SIGKILL, 0)

    def kill_coordinator(self) -> Steps:
        return self._replace_one(signal.SIGKILL, 1)

    def stop_and_start_member(self) -> Steps:
        return self._replace_one(signal.SIGTERM)

    def _replace_in_outage(self, signal_: signal.Signals) -> Steps:
        """The member ends with stale keys in its journal, for a server that keeps its items."""

        def replace(number: int) -> Steps:
            self.note(f"{self._name([number])} is frozen")
            self.stage.servers[number].freeze()
            relay = self.stage.relays[number]
            yield from self._until(lambda: "out" in self.stage.members.flags(relay), "a failover")
            yield self.random.uniform(0.5, 1.5)
            yield from self._replace_one(signal_)
            self.stage.servers[number].thaw()
            self.note(f"{self._name([number])} is thawed")

        return self._on_server(replace)

    def kill_member_in_outage(self) -> Steps:
        return self._replace_in_outage(signal.SIGKILL)

    def stop_member_in_outage(self) -> Steps:
        return self._replace_in_outage(signal.SIGTERM)

    def upgrade_member(self) -> Steps:
        def upgrade(seat: Seat) -> Steps:
            self.note(f"{seat} gets SIGUSR2")
            seat.upgrade()
            yield from self._until(lambda: not seat.is_upgrading, f"{seat} to upgrade")
            failure = seat.upgrade_failure
            # A resize may rewrite the file just then, which calls an upgrade off.
            if failure not in ("", FILE_CHANGED) and self._round.weather is Weather.CALM:
                raise Failure(f"{seat} failed to upgrade: {failure}")
            outcome = "failed" if failure else "run"
            self.note(f"the upgrade of {seat} has {outcome}")
            self.stage.ledger.tally[f"upgrades {outcome}"] += 1

        return self._on_member(upgrade, replaces=True)

    # Resizes

    def _another_layout(self) -> Layout:
        """A server joins or leaves, or has a new weight. A zone keeps one, and a plain pool two."""
        stage, layout = self.stage, dict(self.stage.layout)
        numbers = self.random.choice(list(stage.zones.values()) or [range(len(stage.servers))])
        number = self.random.choice(numbers)
        may_leave = len(layout.keys() & numbers) > (1 if stage.zones else 2)
        if number not in layout:
            layout[number] = 1
        elif may_leave and self.random.random() < 0.7:
            del layout[number]
        else:
            layout[number] = 3 - layout[number]
        return layout

    def _roll_out(self, layout: Layout, spread: float, lag: float = 0) -> Steps:
        """The last member keeps its old file for `lag` seconds more."""
        self.stage.layout = layout
        weights = {self.stage.relays[number].address: layout[number] for number in sorted(layout)}
        self.note(f"the servers and weights are to be {weights}")
        seats = self.random.sample(self.stage.seats, len(self.stage.seats))
        for seat in seats:
            yield self.random.uniform(0, 2 * spread / len(seats)) + lag * (seat is seats[-1])
            self.stage.give(seat, layout)
            self.note(f"{seat} has the new file")

    def _resize(self, spread: float, lag: float = 0, undoes: bool = False) -> Steps:
        def resize(_: str) -> Steps:
            before = self.stage.layout
            yield from self._roll_out(self._another_layout(), spread, lag)
            if undoes:
                yield self.random.uniform(0, 3)
                yield from self._roll_out(before, spread)

        return self._take(["layout"], resize)

    def resize(self) -> Steps:
        return self._resize(self.random.choice([0, 1]))

    def resize_slowly(self) -> Steps:
        return self._resize(2 * self.lease)

    def resize_but_one(self) -> Steps:
        return self._resize(1, lag=2 * self.lease)

    def resize_and_undo(self) -> Steps:
        return self._resize(self.random.choice([0, 1, self.lease]), undoes=True)

    # etcd

    def _excuse_an_open_change(self) -> None:
        """The keys of a change that etcd's fault has left uncommitted miss, as the manual says."""
        if self._round.weather is not Weather.CALM or not set(self._round.actions) & set(RESIZES):
            return
        asked = [(seat, self.stage.ask(seat, "status", "--json")) for seat in self.stage.seats]
        epochs = set()
        for seat, status in asked:
            status.wait()
            with contextlib.suppress(ValueError):  # It is not running.
                cluster = json.loads(seat.proxy.path.with_suffix(".status").read_text())["cluster"]
                epochs |= {cluster["epoch"], cluster["agreed_epoch"]}
        if len(epochs) > 1:
            self.note("a change is left open")
            self.stage.ledger.tally["changes left open by etcd"] += 1
            for seat in self.stage.seats:
                seat.is_excused = True

    def _lose_nodes(self, count: int, freezes: bool) -> Steps:
        etcd = self.stage.etcd
        numbers = self.random.sample(range(len(etcd.nodes)), count)
        self.note(f"etcd's nodes {numbers} are {'frozen' if freezes else 'killed'}")
        (etcd.freeze if freezes else etcd.kill)(*numbers)
        self._excuse_an_open_change()
        yield self._span()
        (etcd.thaw if freezes else etcd.start)(*numbers)
        etcd.wait_until_serving()
        self.note("etcd is whole")

    def _reset_etcd(self, what: str, reset: Callable[[], None]) -> Steps:
        self.note(f"etcd is killed, {what}")
        reset()
        self._excuse_an_open_change()
        yield self.random.choice([0, self._span()])
        self.stage.etcd.start()
        self.note("etcd is whole")

    def kill_etcd_node(self) -> Steps:
        return self._on_etcd(lambda: self._lose_nodes(1, freezes=False))

    def freeze_etcd_node(self) -> Steps:
        return self._on_etcd(lambda: self._lose_nodes(1, freezes=True))

    def lose_quorum(self) -> Steps:
        count = (len(self.stage.etcd.nodes) + 1) // 2
        return self._on_etcd(lambda: self._lose_nodes(count, self.random.random() < 0.5))

    def restart_etcd(self) -> Steps:
        return self._on_etcd(lambda: self._reset_etcd("with its data kept", self.stage.etcd.kill))

    def wipe_etcd(self) -> Steps:
        wipe = partial(self.stage.etcd.wipe, start=False)
        return self._on_etcd(lambda: self._reset_etcd("and wiped", wipe))

    def restore_etcd(self) -> Steps:
        snapshot = self.random.choice(self._snapshots)
        restore = partial(self.stage.etcd.restore, snapshot, start=False)
        return self._on_etcd(lambda: self._reset_etcd(f"and put back to {snapshot.name}", restore))


S = Schedule
SERVERS: list[Action] = [S.kill_server, S.restart_server, S.freeze_server, S.cut_server]
CUTS: list[Action] = [S.cut_member_from_server, S.cut_member_from_etcd, S.isolate_member]
PAUSES: list[Action] = [S.pause_member]
KILLS: list[Action] = [S.kill_member, S.kill_coordinator]
SUCCESSIONS: list[Action] = [S.stop_and_start_member, S.upgrade_member]
RESIZES: list[Action] = [S.resize, S.resize_slowly, S.resize_but_one, S.resize_and_undo]
ETCD: list[Action] = [
    S.kill_etcd_node, S.freeze_etcd_node, S.lose_quorum, S.restart_etcd, S.wipe_etcd, S.restore_etcd
]
LOSSES: list[Action] = [*SERVERS, S.lose_zone]
GENTLE = SUCCESSIONS + RESIZES + ETCD
MEMBERS = CUTS + PAUSES + KILLS + SUCCESSIONS

# A round takes one action from each of a deck's lists.
DECKS: dict[str, list[list[Action]]] = {
    "servers": [SERVERS],
    "losses": [LOSSES],
    "cuts": [CUTS],
    "pauses": [PAUSES],
    "kills": [KILLS],
    "debts": [[S.kill_member_in_outage, S.stop_member_in_outage]],
    "successions": [SUCCESSIONS],
    "upgrades": [[S.upgrade_member], [S.upgrade_member]],
    "resizes": [RESIZES],
    "etcd": [ETCD],
    "outages": [SERVERS, MEMBERS],
    "handovers": [RESIZES, MEMBERS],
    "gentle": [RESIZES, SUCCESSIONS, GENTLE],
    "mixed": [SERVERS + CUTS, MEMBERS, RESIZES + ETCD, SERVERS + MEMBERS + ETCD],
}


def weather_of(actions: list[Action], has_zones: bool) -> Weather:
    if set(actions) <= set(GENTLE):
        return Weather.CALM
    is_loss = has_zones and len(actions) == 1 and actions[0] in LOSSES
    return Weather.LOSS if is_loss else Weather.FAULTS


def deal(decks: list[str], has_zones: bool, random: Random) -> Iterator[Round]:
    """Each deck has its turn before any has another, and so has each action of a list."""
    piles: dict[tuple[str, int], list[Action]] = {}

    def draw(deck: str, place: int) -> Action:
        if not piles.get((deck, place)):
            piles[deck, place] = random.sample(DECKS[deck][place], len(DECKS[deck][place]))
        return piles[deck, place].pop()

    while True:
        for deck in random.sample(decks, len(decks)):
            actions = [draw(deck, place) for place in range(len(DECKS[deck]))]
            yield Round(actions, weather_of(actions, has_zones))
