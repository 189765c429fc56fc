"""What happens to a pool with zones: all that happens to a plain one, and the actions here."""

from collections.abc import Callable
from random import Random
from typing import Any

from history import Failure
from layouts import Layout, Tempo
from schedule import ACTIONS, ACTIONS_FOR_SEVERAL, FAULTS, FLAPS_MAX, OUTAGES, Schedule
from zone_audit import audit
from zone_excuses import ZoneExcuses
from zone_layouts import ZONE_CHANGES, add_zone, make_plain, remove_zone
from zone_stage import OWN_ZONES, ZoneStage

KILL, FREEZE = FAULTS[:2]
# None is mcring's default.
SETTINGS: dict[str, list[Any]] = {
    "hedge": [None, "1ms", "off", "off"],
    "turn": list(range(len(OWN_ZONES))),
}


class ZoneSchedule(Schedule):
    stage: ZoneStage
    _excuses: ZoneExcuses

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._changes = self._deal(ZONE_CHANGES)
        self.change_settings()

    def _make_excuses(self) -> ZoneExcuses:
        return ZoneExcuses(self.stage, self.history, self._stop)

    def run(self, until: float) -> None:
        """The zones are compared after each action."""
        while not self._stop.is_set():
            super().run(0)
            self._audit()
            if self.history.now() >= until:
                return

    def change_settings(self) -> None:
        self._change_settings(SETTINGS)

    # Calm

    def _review(self) -> None:
        if self._excuses.is_changing and not self._excuses.moving:
            self._finish_handover()
        super()._review()

    def _recover(self) -> None:
        if not self._stop.is_set():
            self.stage.settle()
            self.history.note("mcring wait has returned")

    def _finish_handover(self) -> None:
        tempo = self.stage.tempo
        if len(self.stage.members) == 1:
            tempo = Tempo(handover=tempo.handover, sweep_after="0s")
        # A key that its new server has no room for stays where it is until `handover` ends.
        if not tempo.runs_out and any(node.refuses for node in self.stage.main):
            tempo = tempo._replace(handover=f"{5 * self._rollout}s")
        self._set_tempo(tempo)
        self.stage.write()
        self.stage.hang_up()
        self._recover()
        self.history.asleep = frozenset()

    def _audit(self) -> None:
        with self._hold_clients():
            self._recover()
            self._review()
            if self._stop.is_set():
                return
            excuses = self._excuses
            self._crowd[0].delete(sorted(self.history.torn))
            self.history.may_tear, self.history.torn = False, set()
            excuses.may_lack = audit(excuses.places, excuses.may_lack, self.history)
            excuses.grant()
            with self.stage.members[0].connect() as client:
                for key in self.history.renew_spoilt():
                    if client.ask(b"delete %s\r\n" % key) not in (b"DELETED\r\n", b"NOT_FOUND\r\n"):
                        raise Failure(f"{key.decode()} could not be deleted")

    # Outages

    def lose_zone(self) -> None:
        """All of its servers fail at once, and return one after another."""
        fault = self.random.choice((KILL, FREEZE))
        zones = [self.stage.zone(name) for name in self.stage.layout.zone_names]
        zones = [nodes for nodes in zones if all(node.flaps < FLAPS_MAX for node in nodes)]
        if not zones:
            return
        self._note("lose zone")
        ends = [self._begin(fault, node) for node in self.random.choice(zones)]
        self._pause(0.3, 2.5)
        for end in self.random.sample(ends, len(ends)):
            end()
            self._pause(0, 0.3)
        self._review()

    def restart_in_turn(self) -> None:
        """Nothing but `mcring wait` comes between one restart and the next."""
        nodes = [node for node in self.stage.main if node.flaps < FLAPS_MAX]
        self._note("rolling restart")
        for node in self.random.sample(nodes, len(nodes)):
            end = self._begin(KILL, node)
            self._pause(0, self.random.choice((0, 0.2)))
            end()
            self._review()

    # Zones that come and go

    def _reshape(self, change: Callable[[Layout, Random], Layout], may_fail: bool = False) -> None:
        layout = change(self.stage.layout, self.random)
        if layout == self.stage.layout:
            return

        def apply() -> None:
            self._apply(change.__name__.replace("_", " "), layout)

        if len(self.stage.members) > 1:
            self._roll_out(apply)
            return
        with self._without_faults(self._lasting):
            apply()
            if may_fail and self.random.random() < 0.4:
                self._storm(1)

    def add_or_remove_zone(self) -> None:
        has_three = len(self.stage.layout.zone_names) == 3
        self._reshape(remove_zone if has_three else add_zone, may_fail=True)

    def replace_zone(self) -> None:
        self._reshape(remove_zone, may_fail=True)
        self._reshape(add_zone, may_fail=True)
        self._regain_zones()

    def go_plain_and_back(self) -> None:
        self._reshape(make_plain)
        self._regain_zones()

    def _regain_zones(self) -> None:
        if len(self.stage.layout.zone_names) == 1:
            self._reshape(add_zone)


Deck = list[Callable[[Any], None]]

LOSSES: Deck = [ZoneSchedule.lose_zone]
RESTARTS: Deck = [ZoneSchedule.restart_in_turn]
SHAPES: Deck = [
    ZoneSchedule.go_plain_and_back,
    ZoneSchedule.add_or_remove_zone,
    ZoneSchedule.replace_zone,
]
OWN = {"losses": LOSSES, "restarts": RESTARTS, "shapes": SHAPES, "faults": OUTAGES + LOSSES}
ZONE_ACTIONS = ACTIONS | OWN | {"all": ACTIONS["all"] + 2 * LOSSES + RESTARTS + SHAPES}
ZONE_ACTIONS_FOR_SEVERAL = ACTIONS_FOR_SEVERAL | OWN
ZONE_ACTIONS_FOR_SEVERAL["all"] = (
    OUTAGES + 2 * LOSSES + RESTARTS + SHAPES + ACTIONS_FOR_SEVERAL["overlaps"] + [Schedule.roll_out]
)
