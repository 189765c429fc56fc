"""Which keys may miss or fail in a pool with zones, and which a zone may lack."""

import threading
from collections import defaultdict

from cast import Node
from excuses import Excuses
from history import History
from ledger import Excuse
from zone_stage import ELSEWHERE, ZoneStage


class ZoneExcuses(Excuses):
    """A key has no excuse for a miss while one of its zones has been sound since the last calm."""

    def __init__(self, stage: ZoneStage, history: History, stop: threading.Event) -> None:
        self._zone_stage = stage
        self.places = stage.places()
        # Since the last calm: each key's servers in each zone, and the zones that it always had.
        self._zone_homes: dict[bytes, defaultdict[str, set[Node]]] = {}
        self._lasting: dict[bytes, set[str]] = {}
        self._has_hedged = False
        self.is_changing = False  # by a flush or a resize, after which servers have to catch up
        self.may_lack: set[bytes] = set()  # keys that a zone need not have, for its user to clear
        super().__init__(stage, history, stop)

    @property
    def moving(self) -> list[bytes]:
        return [key for key in self._homes if self._moves(key)]

    def _moves(self, key: bytes) -> bool:
        return sum(map(len, self._zone_homes[key].values())) > len(self._lasting[key])

    def begin_kill(self) -> None:
        self._history.may_tear = True
        super().begin_kill()

    def begin_flush(self) -> None:
        self.is_changing = True
        self.grant()

    def begin_handover(self) -> None:
        self.is_changing = True
        self.places = self._zone_stage.places()
        for key, zones in self.places.items():
            self._lasting[key] &= zones.keys()
            for zone, node in zones.items():
                self._zone_homes[key][zone].add(node)
        super().begin_handover()

    def grant(self) -> None:
        self._has_hedged |= self._stage.settings.get("hedge") != "off"
        super().grant()

    def _may_lack(self, homes: set[Node]) -> bool:
        """Whether a zone with these servers for a key can be complete without it."""
        is_full = any(node.evicts or node.refuses for node in homes)
        return is_full or (len(homes) > 1 and self._has_run_out)

    @property
    def _may_change_tokens(self) -> bool:
        """A hedged read has another zone's, and so has any read while its leader catches up."""
        may_catch_up = self.is_changing or bool(self.victims)
        return self._has_hedged or may_catch_up or len(self._stage.members) > 1

    def _due(self, key: bytes) -> set[Excuse]:
        homes, zones = self._homes[key], self._zone_homes[key]
        is_struck, moves = bool(homes & self.victims), self._moves(key)
        lacking = {zone for zone, nodes in zones.items() if self._may_lack(nodes)}
        whole = {zone for zone in self._lasting[key] if not zones[zone] & self.victims}
        # A route takes a key from one zone, or gives it to each, by a handover.
        if ELSEWHERE in zones and moves and not is_struck and not lacking and not self._has_run_out:
            whole = set(zones)
        # Only a pool without zones has stand-ins.
        if self._has_lost_copies or self._has_lost_guests and len(self._lasting[key]) < 2:
            whole = set()
        is_safe = bool(whole - lacking)
        is_full = any(node.evicts or node.refuses for node in homes)
        if is_full or not is_safe:
            self.may_lack.add(key)
        is_several = len(self._stage.members) > 1
        grounds = {
            Excuse.COPIES: True,
            Excuse.LEADER: is_struck,
            Excuse.FAULT: is_struck and not is_safe,
            Excuse.MOVE: bool(lacking) or self._may_change_tokens,
            Excuse.FULL: is_full,
            # A read does not wait for longer than `hedge` once a complete zone has missed.
            Excuse.LOSS: not is_safe or (bool(lacking) and (self._has_hedged or is_several)),
            Excuse.DISPUTE: is_several and (is_struck or zones.keys() != self._lasting[key]),
        }
        return {excuse for excuse, holds in grounds.items() if holds}

    def calm(self) -> None:
        self._lasting = {key: set(zones) for key, zones in self.places.items()}
        self._zone_homes = {
            key: defaultdict(set, {zone: {node} for zone, node in zones.items()})
            for key, zones in self.places.items()
        }
        self._has_hedged = self.is_changing = False
        super().calm()
