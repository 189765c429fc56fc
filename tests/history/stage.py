"""The proxies and the servers of a run, and the configuration that joins them."""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

from cast import Node
from harness import SANITIZER, Rig
from history import History
from layouts import CAST, SPARE, Layout, Tempo
from member import Member

SERVERS = 5
DEFAULT_TIMEOUT = 1.0
# Under a sanitizer, a ring of the default size takes longer to build than a handover lasts.
RING = {"scheme": "ring", "points": 64} if SANITIZER else None
# As in background/monitor.c: a server that fails this soon after its return is held out for longer.
FLAP_WINDOW = 60


class Annex(NamedTuple):
    """A pool that comes and goes, with a listener of its own on the first proxy."""

    pool: str
    address: str


def chosen(**settings: Any) -> dict[str, Any]:
    """None leaves a setting out of the file, and so at mcring's default."""
    return {name: value for name, value in settings.items() if value is not None}


class Stage:
    """The pool `main` starts with all the keys. `spare` has a server of its own, and one of main's.

    Servers that leave are used again, so that whatever was left on them can come back.
    """

    def __init__(
        self,
        rig: Rig,
        cast: list[Node],
        proxies: int,
        journal: str | None,
        history: History,
        has_state: bool,
        settings: dict[str, Any],
        layout: Layout = Layout(dict.fromkeys(range(SERVERS), 1)),
    ) -> None:
        self._history = history
        self.journal = journal  # a limit that is small enough to overflow, or None
        self.cast = cast
        self.layout = layout
        self.tempo = Tempo()
        self.settings = dict(settings)  # of `main`
        self.timeout: float | None = None  # of `main`, in seconds
        self.annex: Annex | None = None
        self.annexes = (Annex(f"annex-{n}", f"{rig.directory}/{n}") for n in itertools.count())
        self.annex_server = rig.memcached()
        self.members = [Member(rig, n, self._config(n), has_state) for n in range(proxies)]
        self._served = dict.fromkeys(self.members, self.layout)
        self._released: list[Node] = []
        for member in self.members:
            self._on_applied(member)

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.cast if node.needed_by]

    @property
    def main(self) -> list[Node]:
        """With those that are leaving it."""
        return [node for node in self.cast[:CAST] if node.needed_by]

    @property
    def is_handing_over(self) -> bool:
        return any(member.is_handing_over for member in self.members)

    def _listed(self) -> list[Node]:
        return [self.cast[n] for n in (*self.layout.weights, *SPARE)]

    def _config(self, number: int) -> dict[str, Any]:
        shared = self.tempo._asdict()
        limits = chosen(journal=self.journal, sweep_rate=shared.pop("sweep_rate"))
        weights = self.layout.weights.items()
        main = chosen(
            servers=[{"address": self.cast[n].address, "weight": weight} for n, weight in weights],
            placement=RING if self.layout.scheme == "ring" else self.layout.scheme,
            timeout=self.timeout and f"{self.timeout}s",
            **self.settings | shared,
        )
        spare = chosen(servers=[self.cast[n].address for n in SPARE], placement=RING, **shared)
        prefixes = ["spare:", *sorted(self.layout.routed)]
        annexes = [self.annex] if self.annex and number == 0 else []
        annexed = chosen(servers=[self.annex_server.address], placement=RING)
        return {
            "listen": [annex._asdict() for annex in annexes],
            "pools": {**{annex.pool: annexed for annex in annexes}, "main": main, "spare": spare},
            "routes": [{"prefix": prefix, "pool": "spare"} for prefix in prefixes],
            "default_pool": "main",
            "limits": limits,
        }

    def write(self) -> None:
        """Puts `layout`, `tempo` and the settings in every file, and starts what they list."""
        for node in self._listed():
            if node.is_off:
                self.start(node)
        for member in self.members:
            member.write(self._config(member.number))

    def hang_up(self, *members: Member, is_bad: bool = False) -> None:
        """Reloads these proxies, or else all, one after another."""
        for member in members or self.members:
            member.hang_up(lambda: self._on_applied(member), is_bad)

    def launch(self, member: Member, is_upgrade: bool) -> None:
        """Its next program reads the file, and knows of no earlier outage."""
        (member.upgrade if is_upgrade else member.start)(lambda: self._on_applied(member))
        for node in self.cast:
            node.outages = node.flaps = 0
        # The last process may have been killed before it could log the end of a handover.
        if not member.metrics().total("handovers_total"):
            member.follow_log()
            member.is_handing_over = False
            member.released += [node.address for node in self.nodes if node not in self._listed()]

    def _on_applied(self, member: Member) -> None:
        self._hear_releases(member)
        member.is_handing_over |= self.layout != self._served[member]
        self._served[member] = self.layout
        for node in self._listed():
            node.needed_by.add(member.number)

    def start(self, node: Node) -> None:
        self._history.restarted_at = math.inf
        node.server.start()
        node.is_off = False
        self._history.restarted_at = self._history.now()

    def owners(self) -> dict[bytes, set[Node]]:
        """By the file."""
        nodes = {node.address: node for node in self.cast}
        addresses = self.members[0].proxy.locate(list(self._history.ledgers))
        return {key: {nodes[address]} for key, address in addresses.items()}

    # What the proxies say

    def _hear_releases(self, member: Member) -> None:
        for node in self.cast:
            if node.address in member.released:
                node.needed_by.discard(member.number)
                node.outages = node.flaps = 0
                self._released.append(node)
        member.released.clear()

    def take_released(self) -> list[Node]:
        """The servers that every proxy has let go since the last call. It follows the logs."""
        for member in self.members:
            member.follow_log()
            self._hear_releases(member)
        self._history.tally["handovers completed"] = min(m.handovers for m in self.members)
        released, self._released = self._released, []
        return [node for node in self.cast if node in released and not node.needed_by]

    def describe(self) -> str:
        return "\n".join(f"proxy {m.number}:\n{m.describe()}" for m in self.members)

    def states(self, node: Node) -> set[str | None]:
        return {member.state(node.address) for member in self.members}

    def take_late(self) -> list[Node]:
        """The servers with a timeout since the last call."""
        late = {address for member in self.members for address in member.take_late()}
        return [node for node in self.cast if node.address in late]

    def rest(self) -> list[float | None]:
        return [member.rest() for member in self.members]

    def count_flaps(self) -> None:
        """Once every server is back."""
        outages: Counter[str] = Counter()
        for member in self.members:
            outages |= Counter(member.metrics().by("server_outages_total", "server"))
        for node in self.nodes:
            if new := int(outages[node.address]) - node.outages:
                node.outages += new
                node.flaps += new
                node.back_at = self._history.now()
            elif self._history.now() > node.back_at + FLAP_WINDOW:
                node.flaps = 0
