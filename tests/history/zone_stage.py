"""The stage of a run with zones."""

import subprocess
from typing import Any

from cast import Node
from harness import Rig
from history import Failure, History
from layouts import SPARE
from stage import Stage, chosen
from zone_layouts import first_layout

# The longest hold, and the time for which an unanswered write stays in doubt, and some more.
WAIT = "70s"
# The `zone` of each proxy in turn. The pool need not have it.
OWN_ZONES = ("a", None, "b", "c")
# Among a key's zones, it stands for the pool `spare`.
ELSEWHERE = "spare"

Places = dict[bytes, dict[str, Node]]  # each key's server in each zone


class ZoneStage(Stage):
    """Besides main's own, `settings` may have `turn`, which gives each proxy another `zone`."""

    def __init__(
        self,
        rig: Rig,
        cast: list[Node],
        proxies: int,
        journal: str | None,
        history: History,
        has_state: bool,
        settings: dict[str, Any],
        zones: int,
    ) -> None:
        layout = first_layout(zones)
        super().__init__(rig, cast, proxies, journal, history, has_state, settings, layout)
        self.settle()

    def _config(self, number: int) -> dict[str, Any]:
        config, layout = super()._config(number), self.layout
        main = config["pools"]["main"]
        own = OWN_ZONES[(number + main.pop("turn", 0)) % len(OWN_ZONES)]
        if not layout.is_plain:
            listed = dict(zip(layout.weights, main.pop("servers")))
            main["zones"] = {
                zone: {"servers": [listed[n] for n in layout.servers_of(zone)]}
                for zone in layout.zone_names
            }
        return config | chosen(zone=own)

    def zone(self, name: str) -> list[Node]:
        return [self.cast[n] for n in self.layout.servers_of(name)]

    def _run(self, number: int, *words: str, given: bytes = b"") -> bytes:
        proxy = self.members[number].proxy
        command = [str(proxy.binary), *words, "-c", str(proxy.path)]
        result = subprocess.run(command, input=given, capture_output=True)
        if result.returncode != 0:
            said = (result.stdout + result.stderr).decode()
            raise Failure(f"mcring {words[0]} failed for proxy {number}:\n{said[-2000:]}")
        return result.stdout

    def places(self) -> Places:
        """By the file."""
        nodes = {node.address: node for node in self.cast}
        places: Places = {key: {} for key in self._history.ledgers}
        for line in self._run(0, "locate", given=b"\n".join(places) + b"\n").decode().splitlines():
            key, pool, address, *rest = line.split("\t")
            zone = ELSEWHERE if pool == "spare" else rest[0] if rest else self.layout.zone_names[0]
            places[key.encode()][zone] = nodes[address]
        return places

    def owners(self) -> dict[bytes, set[Node]]:
        return {key: set(zones.values()) for key, zones in self.places().items()}

    def settle(self) -> None:
        """Runs `mcring wait` for every proxy. Then no server is needed that the file lacks."""
        for member in self.members:
            self._run(member.number, "wait", f"--timeout={WAIT}")
        self.take_released()
        for member in self.members:
            member.is_handing_over = False
        for number, node in enumerate(self.cast):
            if number not in (*self.layout.weights, *SPARE):
                node.needed_by.clear()
                node.outages = node.flaps = 0
