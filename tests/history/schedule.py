"""What happens to the servers and the proxy during a run: see ACTIONS and FAULTS at the end."""

import itertools
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeVar

from history import Failure, History
from stage import Node, Stage
from visitor import Visitor

T = TypeVar("T")

# After this many outages in a row a server is left alone, or its hold would take up the run.
FLAPS_MAX = 3
# The longest hold, and the time for which an unanswered write stays in doubt, and some more.
PATIENCE = 70


class Fault(NamedTuple):
    strike: Callable[["Schedule", Node], AbstractContextManager[None]]
    needs_relay: bool = False
    keeps_out: bool = True  # for as long as it lasts


class Schedule:
    def __init__(
        self, stage: Stage, history: History, flusher: Visitor, stop: threading.Event, seed: int
    ) -> None:
        self.stage = stage
        self.history = history
        self.random = random.Random(seed)
        self._flusher = flusher
        self._stop = stop
        self._faults = self._deal(FAULTS)
        self._timeouts = stage.timeouts()

    def run(self, seconds: float) -> None:
        """The action that is under way at the end is finished. The first is always an outage."""
        deadline = self.history.now() + seconds
        actions = itertools.chain(ACTIONS[:1], self._deal(ACTIONS))
        while self.history.now() < deadline and not self._stop.is_set():
            next(actions)(self)
            self._pause(0.2, 0.6)
            self._review()
            self.stage.count_flaps()

    def _deal(self, deck: Sequence[T]) -> Iterator[T]:
        while True:
            yield from self.random.sample(deck, len(deck))

    def _pause(self, least: float, most: float) -> None:
        self._stop.wait(self.random.uniform(least, most))

    def _note(self, kind: str, detail: object = "") -> None:
        self.history.tally[f"action {kind}"] += 1
        self.history.note(f"{kind} {detail}")

    # Telling calm from faults

    def _review(self, victims: Sequence[Node] = ()) -> None:
        """Fails on a miss or an error that no fault explains, and ends in calm."""
        if victims:
            self._recover()
        complaint = self.history.take_complaint()
        # A busy machine makes timeouts of its own.
        while late := self._newly_late() - {node.address for node in victims}:
            self._note("unplanned timeout", " ".join(sorted(late)))
            self.history.disturb(self.history.ledgers)
            self.history.take_complaint()
            complaint = None
            self._recover()
        if complaint:
            raise Failure(complaint)
        if not self._stop.is_set():
            self.history.calm()

    def _newly_late(self) -> set[str]:
        before, self._timeouts = self._timeouts, self.stage.timeouts()
        return {server for server, count in self._timeouts.items() if count != before.get(server)}

    def _await(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition() and not self._stop.wait(0.05):
            if time.monotonic() > deadline:
                raise Failure(f"gave up waiting for {what}:\n{self.stage.describe()}")

    def _recover(self) -> None:
        readings: deque[float | None] = deque([None], maxlen=2)

        def has_rested() -> bool:
            readings.append(self.stage.rest())
            return readings[0] is not None and readings[0] == readings[1]

        self._await(has_rested, "the proxy to recover")
        self.history.note("recovered")

    # Actions

    def _choose(self, count: int) -> list[tuple[Fault, Node]]:
        chosen: dict[Node, Fault] = {}
        for _ in range(count):
            fault = next(self._faults)
            nodes = self.stage.nodes if chosen else self.stage.main
            fit = [
                node
                for node in nodes
                if node.flaps < FLAPS_MAX and node not in chosen
                if node.relay or not fault.needs_relay
            ]
            if fit:
                chosen[self.random.choice(fit)] = fault
        return [(fault, node) for node, fault in chosen.items()]

    def _begin(self, fault: Fault, node: Node) -> Callable[[], object]:
        """Returns what ends the fault. Only the keys that the server owns may suffer."""
        owners = self.stage.proxy.locate(list(self.history.ledgers))
        self.history.disturb(key for key, owner in owners.items() if owner == node.address)
        self._note(fault.strike.__name__, node.address)
        strike = fault.strike(self, node)
        strike.__enter__()

        def end() -> None:
            strike.__exit__(None, None, None)
            self.history.note(f"restored {node.address}")

        return end

    def _storm(self, count: int, meanwhile: Callable[["Schedule"], None] | None = None) -> None:
        chosen = self._choose(count)
        ends = []
        for fault, node in chosen:
            ends.append(self._begin(fault, node))
            if fault.keeps_out:
                self._await(lambda: not self.stage.is_up(node), f"{node.address} to fail")
            self._pause(0.3, 0.8)
        if meanwhile:
            meanwhile(self)
            self._pause(0.2, 0.5)
        for end in self.random.sample(ends, len(ends)):
            end()
            self._pause(0, 0.5)
        self._review([node for _, node in chosen])

    def outage(self) -> None:
        self._storm(1)

    def double_outage(self) -> None:
        self._storm(2, self.random.choice((None, Schedule.change_settings, Schedule.flush)))

    def reload_in_outage(self) -> None:
        self._storm(1, self.random.choice((Schedule.reload, Schedule.change_settings)))

    def flush_in_outage(self) -> None:
        self._storm(1, Schedule.flush)

    def blips(self) -> None:
        """Faults about as long as the timeout, so that some end just as they are noticed."""
        for fault, node in self._choose(1):
            for _ in range(2):
                end = self._begin(fault, node)
                self._pause(0.05, 0.6)
                end()
                self._pause(0, 0.3)
            self._review([node])

    def reload(self) -> None:
        self._note("reload")
        self.stage.reload()

    def change_settings(self) -> None:
        self.stage.settings |= {name: self.random.choice(among) for name, among in SETTINGS.items()}
        self._note("settings", self.stage.settings)
        self.stage.reload()

    def flush(self) -> None:
        self._note("flush")
        self._flusher.flush()

    # Faults

    @contextmanager
    def kill(self, node: Node) -> Iterator[None]:
        node.server.kill()
        yield
        self.history.restarted_at = float("inf")
        node.server.start()
        self.history.restarted_at = self.history.now()

    @contextmanager
    def freeze(self, node: Node) -> Iterator[None]:
        node.server.freeze()
        yield
        node.server.thaw()

    @contextmanager
    def delay(self, node: Node) -> Iterator[None]:
        """A partition after which the held bytes arrive. Some stop only the replies."""
        assert node.relay
        node.relay.hold(requests=self.random.random() < 0.7)
        yield
        node.relay.release()

    @contextmanager
    def drop(self, node: Node) -> Iterator[None]:
        assert node.relay
        node.relay.hold(requests=self.random.random() < 0.7)
        yield
        node.relay.cut()
        node.relay.release()

    @contextmanager
    def strand(self, node: Node) -> Iterator[None]:
        """Only the open connections stall, so that their writes land after newer ones."""
        assert node.relay
        node.relay.forget()
        yield
        self._await(lambda: self.stage.is_up(node), f"{node.address} to return")
        self._pause(0.2, 0.6)
        node.relay.release()


# Each table is dealt like a deck of cards: all of it in a random order, and then again. An action
# that does not disturb keys allows them no miss and no error.
ACTIONS: list[Callable[[Schedule], None]] = [
    Schedule.outage,
    Schedule.double_outage,
    Schedule.reload_in_outage,
    Schedule.flush_in_outage,
    Schedule.blips,
    Schedule.reload,
    Schedule.change_settings,
    Schedule.flush,
]
FAULTS = [
    Fault(Schedule.kill),
    Fault(Schedule.freeze),
    Fault(Schedule.delay, needs_relay=True),
    Fault(Schedule.drop, needs_relay=True),
    Fault(Schedule.strand, needs_relay=True, keeps_out=False),
]
SETTINGS: dict[str, list[Any]] = {
    "timeout": ["200ms", "250ms", "400ms"],
    "failover": ["next", "next", "next", {"pool": "spare"}, "none"],
    "failover_ttl": ["60s", "10m", "off"],
}
