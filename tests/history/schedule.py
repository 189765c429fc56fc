"""What happens to the servers and the proxies during a run: see ACTIONS and FAULTS at the end."""

import itertools
import json
import random
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar

from cast import USUAL_DELAY, Node
from excuses import Excuses
from harness import SANITIZER, Client
from history import Failure, History
from layouts import CHANGES, LASTING, RUNNING_OUT, Layout, Tempo
from stage import DEFAULT_TIMEOUT, Stage
from visitor import COUNTERS, VALUES, Visitor

T = TypeVar("T")
# How one program of the proxy makes way for the next. It is told whether to edit the file too.
Way = Callable[["Schedule", bool], None]

# After this many outages in a row a server is left alone, or its hold would take up the run.
FLAPS_MAX = 3
# The longest hold, and the time for which an unanswered write stays in doubt, and some more.
PATIENCE = 70
# The seconds of `rollout` with several proxies. It doubles if the machine is too busy to keep it.
ROLLOUT = 1.6 if SANITIZER else 0.8
# Their reloads are spread over at most the first of these shares of it, and must end by the second.
SPREAD, SPREAD_MAX = 0.5, 0.7


class Fault(NamedTuple):
    strike: Callable[["Schedule", Node], AbstractContextManager[None]]
    needs_relay: bool = False
    keeps_out: bool = True  # for as long as it lasts


class Schedule:
    def __init__(
        self,
        stage: Stage,
        history: History,
        crowd: list[Visitor],
        hold_clients: Callable[[], AbstractContextManager[None]],
        stop: threading.Event,
        seed: int,
        deck: Sequence[Callable[[Any], None]],
    ) -> None:
        self.stage = stage
        self.history = history
        self.random = random.Random(seed)
        self._crowd = crowd  # clients that act only when told to
        self._hold_clients = hold_clients  # the others
        self._stop = stop
        self._actions = itertools.chain(deck[:1], self._deal(deck))
        self._faults = self._deal(FAULTS)
        self._changes = self._deal(CHANGES)
        self._lasting = self._deal(LASTING)
        self._tempos = self._deal(LASTING + RUNNING_OUT)
        self._running_out = self._deal(RUNNING_OUT)
        self._earlier = stage.layout
        self._rollout = ROLLOUT
        self._excuses = self._make_excuses()
        crowd[0].store_all()

    def _make_excuses(self) -> Excuses:
        return Excuses(self.stage, self.history, self._stop)

    def run(self, until: float) -> None:
        """Plays at least one action, and ends in calm. The deck's first comes first."""
        while not self._stop.is_set():
            next(self._actions)(self)
            self._pause(0.2, 0.6)
            self.random.choice(self._crowd).read_all()
            self._review()
            self.stage.count_flaps()
            if self.history.now() >= until:
                return

    def _deal(self, deck: Sequence[T]) -> Iterator[T]:
        while True:
            yield from self.random.sample(deck, len(deck))

    def _pause(self, least: float, most: float) -> None:
        self._stop.wait(self.random.uniform(least, most))

    def _note(self, kind: str, detail: object = "") -> None:
        self.history.tally[f"action {kind}"] += 1
        self.history.note(f"{kind} {detail}")

    # Telling calm from faults

    def _review(self) -> None:
        """Fails on a miss, an error or a timeout that no fault explains, and ends in calm."""
        if self._excuses.moving or self.stage.is_handing_over:
            self._finish_handover()
            self._recover()
        elif self._excuses.victims:
            self._recover()
        while late := self._excuses.blame_stalls():
            self._note("unplanned stall", " ".join(node.address for node in late))
            self._recover()
        if complaint := self.history.take_complaint():
            raise Failure(complaint)
        if not self._stop.is_set():
            self._excuses.calm()

    def _is_handed_over(self) -> bool:
        self._switch_off()
        return not self.stage.is_handing_over

    def _finish_handover(self) -> None:
        # To hurry several proxies would be to cut their rollout short.
        if not self._is_handed_over() and len(self.stage.members) == 1:
            self._set_tempo(Tempo(handover=self.stage.tempo.handover, sweep_after="0s"))
            self.stage.write()
            self.stage.hang_up()
        self._await(self._is_handed_over, "the handover to end")
        self.history.asleep = frozenset()

    def _await(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition() and not self._stop.wait(0.05):
            if time.monotonic() > deadline:
                raise Failure(f"gave up waiting for {what}:\n{self.stage.describe()}")

    def _recover(self) -> None:
        readings: deque[list[float | None]] = deque([[None]], maxlen=2)

        def has_rested() -> bool:
            readings.append(self.stage.rest())
            return None not in readings[0] and readings[0] == readings[1]

        self._await(has_rested, "the proxy to recover")
        self.history.note("recovered")

    # Outages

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
        """Returns what ends the fault."""
        self._excuses.strike(node)
        self._note(fault.strike.__name__, node.address)
        strike = fault.strike(self, node)
        strike.__enter__()

        def end() -> None:
            strike.__exit__(None, None, None)
            self.history.note(f"restored {node.address}")

        return end

    def _storm(self, count: int, meanwhile: Callable[["Schedule"], None] | None = None) -> None:
        ends = []
        for fault, node in self._choose(count):
            ends.append(self._begin(fault, node))
            if fault.keeps_out:
                self._await(lambda: "up" not in self.stage.states(node), f"{node.address} to fail")
            self._pause(0.3, 0.8)
        if meanwhile:
            meanwhile(self)
            self._pause(0.2, 0.5)
        for end in self.random.sample(ends, len(ends)):
            end()
            self._pause(0, 0.5)
        self._review()

    def outage(self) -> None:
        self._storm(1)

    def double_outage(self) -> None:
        self._storm(2, self.random.choice((None, RELOADS[1], Schedule.flush)))

    def reload_in_outage(self) -> None:
        self._storm(1, self.random.choice(RELOADS))

    def flush_in_outage(self) -> None:
        self._storm(1, Schedule.flush)

    def blips(self) -> None:
        """Faults about as long as the timeout, so that some end just as they are noticed."""
        for fault, node in self._choose(1):
            for _ in range(2):
                end = self._begin(fault, node)
                self._pause_about_a_timeout()
                end()
                self._pause(0, 0.3)
            self._review()

    def _pause_about_a_timeout(self) -> None:
        timeout = self.stage.timeout or DEFAULT_TIMEOUT
        self._pause(0.2 * timeout, 2.4 * timeout)

    def slow_down(self) -> None:
        """A server that was fast takes most of the timeout, which excuses nothing."""
        timeout = min(self.stage.timeout or DEFAULT_TIMEOUT, DEFAULT_TIMEOUT)
        for node in self.stage.nodes:
            if node.distance:
                self._note("slow down", node.address)
                node.distance.delay = 0.6 * timeout
                self._pause(2 * timeout, 3 * timeout)
                node.distance.delay = USUAL_DELAY
                self._pause(timeout, timeout)

    def reload(self) -> None:
        self._note("reload")
        self.stage.write()
        self.stage.hang_up()

    def change_settings(self) -> None:
        self._change_settings(SETTINGS)

    def _change_settings(self, choices: dict[str, list[Any]]) -> None:
        self.stage.settings |= {name: self.random.choice(among) for name, among in choices.items()}
        self.stage.timeout = self.random.choice(TIMEOUTS)
        self._note("settings", self.stage.settings | {"timeout": self.stage.timeout})
        self._excuses.grant()
        self.stage.write()
        self.stage.hang_up()

    def reload_a_bad_file(self) -> None:
        """It lacks servers too, so that keys would miss if any of it were applied."""
        member = self.random.choice(self.stage.members)
        config = json.loads(json.dumps(member.proxy.config))
        main = config["pools"]["main"]
        for ring in main["zones"].values() if "zones" in main else [main]:
            del ring["servers"][1:]
        plain, secure, _ = config["listen"]
        flaws = {
            "an unknown key": {"nonsense": 1},
            "an address in use": {"listen": [plain, secure, self.stage.annex_server.address]},
            "no certificate": {"listen": [plain, secure | {"tls": {"cert": "missing.pem"}}]},
        }
        files = {flaw: json.dumps(config | change) for flaw, change in flaws.items()}
        files["no end"] = json.dumps(config)[:-1]
        flaw = self.random.choice(list(files))
        self._note("bad file", flaw)
        member.proxy.write(files[flaw])
        self.stage.hang_up(member, is_bad=True)
        self.stage.write()

    def add_and_remove_a_pool(self) -> None:
        """Its name and its listener's address are new each time. Its client outlasts it."""
        annex = self.stage.annex = next(self.stage.annexes)
        self._note("new pool", annex.pool)
        self.stage.write()
        self.stage.hang_up()
        with Client(annex.address) as client:
            client.set(VALUES[0], annex.pool.encode())
            if client.get(VALUES[0]) != annex.pool.encode():
                raise Failure(f"{annex.pool} did not return what was stored in it")
            self.stage.annex = None
            self.stage.write()
            self.stage.hang_up()

    def flush(self) -> None:
        self._note("flush")
        self._excuses.begin_flush()
        self.random.choice(self._crowd[:2]).flush()

    # Resizes

    def _set_tempo(self, tempo: Tempo) -> None:
        """It applies from the next reload, also to the handovers that are under way."""
        self.stage.tempo = tempo
        self.history.note(str(tempo))
        self._excuses.grant()

    def _prepare(self, tempos: Iterator[Tempo]) -> None:
        """Clients would move every key at once, so some are left alone for the time being."""
        self._set_tempo(next(tempos))
        self.history.asleep = frozenset((VALUES + COUNTERS)[self.random.randrange(3)::3])

    def _switch_off(self) -> None:
        """A few are left running, with whatever they still hold."""
        for node in self.stage.take_released():
            if node not in self._excuses.victims and self.random.random() < 0.6:
                self._note("switch off", node.address)
                node.server.kill()
                node.is_off = True

    def _apply(self, kind: str, layout: Layout, deliver: Callable[[], None] | None = None) -> None:
        self._switch_off()
        self._earlier, self.stage.layout = self.stage.layout, layout
        self.stage.write()
        self._excuses.begin_handover()
        self._note(kind, layout)
        (deliver or self._spread_reloads)()
        if self.random.random() < 0.5:
            self._stampede(share=0.5)

    def _spread_reloads(self) -> None:
        """The proxies get the change in a random order, each at a moment of its own."""
        first, *others = self.random.sample(self.stage.members, len(self.stage.members))
        start = self.history.now()
        if others:
            self.history.set_deadline(SPREAD_MAX * self._rollout)
        self.stage.hang_up(first)
        moments = sorted(self.random.uniform(0, SPREAD * self._rollout) for _ in others)
        for member, moment in zip(others, moments):
            self._stop.wait(start + moment - self.history.now())
            self.stage.hang_up(member)
            self.history.note(f"proxy {member.number} has the change")
        self.history.meet_deadline()

    def _stampede(self, share: float) -> None:
        unmoved = sorted(self.history.asleep.intersection(self._excuses.moving))
        self._note("stampede")
        Visitor.stampede(self._crowd, self.random.sample(unmoved, int(share * len(unmoved))))

    def _change(self) -> None:
        self._change_by(self._spread_reloads)

    def _change_by(self, deliver: Callable[[], None]) -> None:
        for change in self._changes:
            if (layout := change(self.stage.layout, self.random)) != self.stage.layout:
                self._apply(change.__name__.replace("_", " "), layout, deliver)
                return

    def _undo(self) -> None:
        self._apply("undo", self._earlier)

    def _change_and_undo(self) -> None:
        self._change()
        for _ in range(self.random.choice((1, 1, 2, 3))):
            self._pause(0.05, 0.5)
            self._undo()

    def _change_often(self, tempos: Iterator[Tempo]) -> None:
        """The longest runs have more changes than are handed over at leisure."""
        for _ in range(self.random.choice((2, 3, 5, 8, 20))):
            if self.random.random() < 0.15:
                self._set_tempo(next(tempos))
            self.random.choice((self._change, self._change, self._undo))()
            if self.random.random() < 0.05:
                self.flush()
            self._pause(0, 0.1)

    @contextmanager
    def _without_faults(self, tempos: Iterator[Tempo]) -> Iterator[None]:
        self._prepare(tempos)
        yield
        self._pause(0.2, 0.7)
        self._review()

    def resize(self) -> None:
        with self._without_faults(self._lasting):
            self._change()

    def resize_and_undo(self) -> None:
        with self._without_faults(self._lasting):
            self._change_and_undo()

    def resize_often(self) -> None:
        with self._without_faults(self._lasting):
            self._change_often(self._lasting)

    def flush_in_handover(self) -> None:
        with self._without_faults(self._lasting):
            self._change()
            self.flush()
            self._pause(0, 0.3)
            self._undo()

    def run_out_and_undo(self) -> None:
        with self._without_faults(self._running_out):
            self._change_and_undo()

    def run_out_often(self) -> None:
        with self._without_faults(self._running_out):
            self._change_often(self._tempos)

    def _resize_somehow(self) -> None:
        if self.random.random() < 0.3:
            self._change_often(self._tempos)
        else:
            self.random.choice((self._change, self._change_and_undo))()

    def resize_in_outage(self) -> None:
        self._prepare(self._tempos)
        self._storm(self.random.choice((1, 1, 2)), Schedule._resize_somehow)

    def outage_in_handover(self) -> None:
        self._prepare(self._tempos)
        self._change()
        meanwhile = (None, Schedule._undo, Schedule._change, Schedule.flush, *RELOADS[2:])
        self._storm(self.random.choice((1, 1, 2)), self.random.choice(meanwhile))

    def resize_in_blip(self) -> None:
        """The change comes before the fault is noticed, and is undone as the server returns."""
        self._prepare(self._tempos)
        for fault, node in self._choose(1):
            end = self._begin(fault, node)
            self._change()
            self._pause_about_a_timeout()
            end()
            self._undo()
        self._review()

    # Upgrades, restarts and kills of the proxy

    def _launch(self, is_upgrade: bool, edits: bool) -> None:
        def launch() -> None:
            self.stage.launch(self.stage.members[0], is_upgrade)
            self.history.note("the next program serves")

        if edits:
            self._change_by(launch)
        else:
            launch()

    def upgrade_proxy(self, edits: bool) -> None:
        self._note("upgrade")
        self._launch(True, edits)

    def restart_proxy(self, edits: bool) -> None:
        self._note("restart")
        self.stage.members[0].end(signal.SIGTERM)
        self._launch(False, edits)

    def kill_proxy(self, edits: bool) -> None:
        self._note("kill of the proxy")
        self._excuses.begin_kill()
        self.stage.members[0].end(signal.SIGKILL)
        # The next process cannot know of a write in flight, so none may land after its own.
        for node in self._excuses.victims:
            if node.relay:
                node.relay.cut()
        self._launch(False, edits)

    def _succeed(self, ways: Sequence[Way], may_edit: bool) -> None:
        """A second may come while the new program is still taking up the work."""
        for way in self.random.choices(ways, k=self.random.choice((1, 1, 2, 3))):
            way(self, may_edit and self.random.random() < 0.4)
            self._pause(0, self.random.choice((0.02, 0.3)))

    def _await_settled_state(self) -> None:
        """Else a kill could purge a server for the last action's fault, which excuses no more."""
        self._await(lambda: not self.stage.members[0].has_unfinished_state, "a settled state")

    def succeed_in_calm(self, ways: Sequence[Way]) -> None:
        self._await_settled_state()
        with self._without_faults(self._lasting):
            self._succeed(ways, may_edit=True)

    def succeed_in_handover(self, ways: Sequence[Way]) -> None:
        self._await_settled_state()
        with self._without_faults(self._tempos):
            self._resize_somehow()
            self._pause(0, 0.3)
            self._succeed(ways, may_edit=True)

    def succeed_in_outage(self, ways: Sequence[Way]) -> None:
        self._await_settled_state()
        self._storm(self.random.choice((1, 1, 2)), lambda _: self._succeed(ways, may_edit=False))

    def succeed_in_both(self, ways: Sequence[Way]) -> None:
        self._await_settled_state()
        self._prepare(self._tempos)
        self._change()
        self._storm(1, lambda _: self._succeed(ways, may_edit=True))

    def succeed_in_recovery(self, ways: Sequence[Way]) -> None:
        """While a server returns and catches up."""
        self._await_settled_state()
        for fault, node in self._choose(1):
            end = self._begin(fault, node)
            self._pause_about_a_timeout()
            end()
            self._pause(0, 0.5)
            self._succeed(ways, may_edit=False)
        self._review()

    def succeed_in_every_way(self) -> None:
        """In one handover, which an edit between two processes begins."""
        self._await_settled_state()
        with self._without_faults(iter([Tempo()])):
            for way in (Schedule.restart_proxy, Schedule.upgrade_proxy, Schedule.kill_proxy):
                way(self, way is Schedule.restart_proxy)
                self._pause(0.05, 0.1)

    # Resizes through several proxies

    def _roll_out(self, *changes: Callable[[], None]) -> None:
        """It is tried again, with more time, if the machine is too busy to keep to `rollout`."""
        while not self._stop.is_set():
            rollout, sweep_after = self._rollout, self._rollout * self.random.choice((1, 1, 1.5))
            self._prepare(iter([Tempo(rollout=f"{rollout}s", sweep_after=f"{sweep_after:.1f}s")]))
            for count, change in enumerate(changes, 1):
                change()
                # A stampede can fall in any phase, and between two.
                for _ in range(5 if count == len(changes) else self.random.randint(0, 5)):
                    self._pause(0.2 * rollout, 0.5 * rollout)
                    self._stampede(share=0.2)
            self._review()
            if not self.history.is_void:
                self.history.tally["handovers rolled out in time"] += 1
                return
            self._note("overrun", f"of a rollout of {rollout} s")
            self._rollout *= 2
            self._start_afresh()

    def _start_afresh(self) -> None:
        with self._hold_clients():
            for node in self.stage.nodes:
                assert node.server.exchange(b"flush_all\r\n") == b"OK\r\n"
            self.history.start_afresh()
            self._excuses.grant()
            self._crowd[0].store_all()

    def roll_out(self) -> None:
        self._roll_out(self._change)

    def roll_out_two(self) -> None:
        self._roll_out(self._change, self._change)

    def roll_out_and_undo(self) -> None:
        self._roll_out(self._change, self._undo)

    # Faults

    @contextmanager
    def kill(self, node: Node) -> Iterator[None]:
        node.server.kill()
        yield
        self.stage.start(node)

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
        self._await(lambda: "out" not in self.stage.states(node), f"{node.address} to return")
        self._pause(0.2, 0.6)
        node.relay.release()


# Each table is dealt like a deck of cards: all of it in a random order, and then again. An action
# that does not disturb keys allows them no miss and no error.
RELOADS: list[Callable[[Schedule], None]] = [
    Schedule.reload,
    methodcaller("change_settings"),  # which a run with zones does in its own way
    Schedule.reload_a_bad_file,
    Schedule.add_and_remove_a_pool,
]
OUTAGES: list[Callable[[Schedule], None]] = [
    Schedule.outage,
    Schedule.double_outage,
    Schedule.reload_in_outage,
    Schedule.flush_in_outage,
    Schedule.blips,
    Schedule.flush,
    *RELOADS,
]
RESIZES: list[Callable[[Schedule], None]] = [
    Schedule.resize_often,
    Schedule.resize,
    Schedule.resize_and_undo,
    Schedule.flush_in_handover,
    Schedule.run_out_and_undo,
    Schedule.run_out_often,
]
MIXTURES: list[Callable[[Schedule], None]] = [
    Schedule.resize_in_outage,
    Schedule.outage_in_handover,
    Schedule.resize_in_blip,
]


def successions(*ways: Way) -> list[Callable[[Schedule], None]]:
    moments = ("outage", "handover", "both", "recovery", "calm")
    return [methodcaller(f"succeed_in_{moment}", ways) for moment in moments]


SUCCESSIONS: list[Callable[[Schedule], None]] = [
    Schedule.succeed_in_every_way,
    *successions(Schedule.upgrade_proxy, Schedule.restart_proxy, Schedule.kill_proxy),
]
# These need `state_dir`, and would hide a leak from a soak.
ACTIONS_ON_THE_PROXY = {
    "upgrades": successions(Schedule.upgrade_proxy),
    "stops": successions(Schedule.restart_proxy),
    "kills": successions(Schedule.kill_proxy),
    "successions": SUCCESSIONS,
}
ACTIONS: dict[str, list[Callable[[Schedule], None]]] = {
    "all": 2 * MIXTURES + OUTAGES + RESIZES + [Schedule.slow_down] + SUCCESSIONS,
    **ACTIONS_ON_THE_PROXY,
    "faults": OUTAGES,
    "reloads": RELOADS,
    "resizes": RESIZES,
    "mixed": MIXTURES,
    "slowdowns": [Schedule.slow_down],
}
OVERLAPS: list[Callable[[Schedule], None]] = [Schedule.roll_out_two, Schedule.roll_out_and_undo]
# Proxies that disagree about a server can serve stale values, so several meet no faults.
ACTIONS_FOR_SEVERAL: dict[str, list[Callable[[Schedule], None]]] = {
    "all": 6 * [Schedule.roll_out] + OVERLAPS + RELOADS + [Schedule.flush, Schedule.slow_down],
    "reloads": RELOADS,
    "resizes": [Schedule.roll_out],
    "overlaps": OVERLAPS,
    "slowdowns": [Schedule.slow_down],
}
FAULTS = [
    Fault(Schedule.kill),
    Fault(Schedule.freeze),
    Fault(Schedule.delay, needs_relay=True),
    Fault(Schedule.drop, needs_relay=True),
    Fault(Schedule.strand, needs_relay=True, keeps_out=False),
]
# None is mcring's default.
TIMEOUTS = [None, 0.5, 0.5]
SETTINGS: dict[str, list[Any]] = {
    "failover": [None, None, None, {"pool": "spare"}, "none"],
    "failover_ttl": [None, "10m", "off"],
}
