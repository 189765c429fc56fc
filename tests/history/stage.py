"""The proxy and the servers of a run, and what the proxy says about them."""

import itertools
import math
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness import Client, Memcached, Relay, Rig, pool, wait_until
from harness.admin import Metrics
from harness.certificates import Authority, TlsClient
from history import Failure, History
from layouts import CAST, SPARE, Layout, Tempo

SERVERS = 5
WORKERS = 3
SETTINGS_AT_FIRST: dict[str, Any] = {"timeout": "250ms", "failover": "next"}
# Under a sanitizer, a ring of the default size takes longer to build than a handover lasts.
SMALL_RING = {"scheme": "ring", "points": 64}
# As in upkeep/monitor.c: a server that fails this soon after its return is held out for longer.
FLAP_WINDOW = 60


@dataclass(eq=False)
class Node:
    server: Memcached
    relay: Relay | None
    is_needed: bool = False  # it is listed, or the log has yet to say that it can be switched off
    is_off: bool = False
    outages: int = 0
    flaps: int = 0  # outages in a row, each within FLAP_WINDOW of the last
    back_at: float = -math.inf

    @property
    def address(self) -> str:
        return (self.relay or self.server).address


class Annex(NamedTuple):
    """A pool that comes and goes, with a listener of its own."""

    pool: str
    address: str


class Stage:
    """The pool `main` starts with all the keys. `spare` has a server of its own, and one of main's.

    Servers that leave are used again, so that whatever was left on them can come back.
    """

    def __init__(self, rig: Rig, journal: str, history: History) -> None:
        self._history = history
        self._journal = journal
        # Only a server with no relay can refuse a connection.
        servers = enumerate(rig.servers(CAST + 1))
        self.cast = [Node(server, None if n % 2 else rig.relay(server)) for n, server in servers]
        self.layout = Layout(dict.fromkeys(range(SERVERS), 1))
        self.tempo = Tempo()
        self.settings = dict(SETTINGS_AT_FIRST)
        self.overrides: dict[str, Any] = {}  # for both pools
        self.is_handing_over = False
        self.released: list[Node] = []  # not yet switched off, nor passed over
        self._late: set[str] = set()
        self._timeouts: dict[str, float] = {}
        self.admin, self.tls_address = rig.address(), rig.address()
        authority = Authority(rig.directory, "authority")
        self._tls_context = authority.context()
        # A busy machine may take long over a handshake.
        tls = {**authority.issue("proxy"), "handshake_timeout": "1m"}
        self._listeners = [rig.address(), {"address": self.tls_address, "tls": tls}]
        self.annex: Annex | None = None
        self.annexes = (Annex(f"annex-{n}", f"{rig.directory}/{n}") for n in itertools.count())
        self.annex_server = rig.memcached()
        self.proxy = rig.proxy(
            **self._config(), default_pool="main", threads=WORKERS, admin=self.admin
        )
        self._log_position = 0
        self._served = self.layout
        self._is_reloading = self._was_refused = False
        self._on_reloaded()

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.cast if node.is_needed]

    @property
    def main(self) -> list[Node]:
        """With those that are leaving it."""
        return [node for node in self.cast[:CAST] if node.is_needed]

    def _listed(self) -> list[Node]:
        return [self.cast[n] for n in (*self.layout.weights, *SPARE)]

    def _config(self) -> dict[str, Any]:
        shared = self.tempo._asdict() | self.overrides
        limits = {"journal": self._journal, "sweep_rate": shared.pop("sweep_rate")}
        weights = self.layout.weights.items()
        main = [{"address": self.cast[n].address, "weight": weight} for n, weight in weights]
        spare = [self.cast[n].address for n in SPARE]
        placement = SMALL_RING if self.layout.scheme == "ring" else self.layout.scheme
        prefixes = ["spare:", *sorted(self.layout.routed)]
        annexes = [self.annex] if self.annex else []
        return {
            "listen": self._listeners + [annex._asdict() for annex in annexes],
            "pools": {
                **{a.pool: pool([self.annex_server], placement=SMALL_RING) for a in annexes},
                "main": pool(main, placement=placement, **self.settings | shared),
                "spare": pool(spare, placement=SMALL_RING, **SETTINGS_AT_FIRST | shared),
            },
            "routes": [{"prefix": prefix, "pool": "spare"} for prefix in prefixes],
            "limits": limits,
        }

    def connect(self, uses_tls: bool = False) -> Client:
        if uses_tls:
            return TlsClient(self.tls_address, self._tls_context)
        return Client(self.proxy.address)

    def write(self) -> None:
        """Puts `layout`, `tempo` and the settings in the file, and starts what it lists."""
        for node in self._listed():
            if node.is_off:
                self.start(node)
        self.proxy.config |= self._config()
        self.proxy.write()

    def hang_up(self, is_bad: bool = False) -> None:
        self._is_reloading = True
        self.proxy.process.send_signal(signal.SIGHUP)

        def has_reloaded() -> bool:
            self.follow_log()
            return not self._is_reloading

        wait_until(has_reloaded, "the reload")
        if self._was_refused != is_bad:
            raise Failure("a bad file was applied" if is_bad else "a good file was refused")

    def start(self, node: Node) -> None:
        self._history.restarted_at = math.inf
        node.server.start()
        node.is_off = False
        self._history.restarted_at = self._history.now()

    def owners(self) -> dict[bytes, str]:
        """By the file."""
        return self.proxy.locate(list(self._history.ledgers))

    # The log

    def follow_log(self) -> None:
        """Reads only what is new, since the log of a long run is large."""
        with self.proxy.path.with_suffix(".log").open("rb") as log:
            log.seek(self._log_position)
            lines = log.read().split(b"\n")[:-1]
        for line in lines:
            self._log_position += len(line) + 1
            for pattern, hear in NEWS.items():
                if match := re.search(pattern, line.decode()):
                    hear(self, *match.groups())

    def _on_reloaded(self) -> None:
        self._is_reloading = self._was_refused = False
        self.is_handing_over |= self.layout != self._served
        self._served = self.layout
        for node in self._listed():
            node.is_needed = True
        self.released = [node for node in self.released if not node.is_needed]

    def _on_refused(self) -> None:
        self._is_reloading, self._was_refused = False, True

    def _on_released(self, address: str) -> None:
        if address == self.annex_server.address:
            return
        node = next(node for node in self.cast if node.address == address)
        node.is_needed = False
        node.outages = node.flaps = 0
        self.released.append(node)

    def _on_complete(self) -> None:
        self.is_handing_over = False
        self._history.tally["handovers completed"] += 1

    def _on_late(self, address: str) -> None:
        self._late.add(address)

    # The metrics

    def metrics(self) -> Metrics:
        return Metrics(self.admin)

    def describe(self) -> str:
        sample = r"^mcring_server_(?:state|outages|stale|guest|purge|errors).* [1-9]\d*$"
        return "\n".join(re.findall(sample, self.metrics().text, re.MULTILINE))

    def state(self, node: Node) -> str | None:
        """None for a server that the proxy does not show."""
        metrics = self.metrics()
        if node.address in metrics.by("server_state", "server", state="up"):
            return "up"
        return "out" if node.address in metrics.by("server_state", "server") else None

    def take_late(self) -> set[str]:
        """The servers with a timeout since the last call. One that has left is only in the log."""
        before = self._timeouts
        self._timeouts = self.metrics().by("server_errors_total", "server", cause="timeout")
        self.follow_log()
        late, self._late = self._late, set()
        return late | {server for server, n in self._timeouts.items() if n != before.get(server)}

    def rest(self) -> float | None:
        """None while the proxy has work left from a fault. Else a number that then stays put."""
        metrics = self.metrics()
        chores = ("server_stale_keys", "server_guest_keys", "server_purge_pending")
        if any(map(metrics.total, chores)) or set(metrics.by("server_state", "state")) != {"up"}:
            return None
        return metrics.total("failovers_total") + metrics.total("server_errors_total")

    def count_flaps(self) -> None:
        """Once every server is back."""
        outages = self.metrics().by("server_outages_total", "server")
        for node in self.nodes:
            if new := int(outages.get(node.address, 0)) - node.outages:
                node.outages += new
                node.flaps += new
                node.back_at = self._history.now()
            elif self._history.now() > node.back_at + FLAP_WINDOW:
                node.flaps = 0


NEWS: dict[str, Callable[..., None]] = {
    r"reloaded: ": Stage._on_reloaded,
    r"reload failed": Stage._on_refused,
    r"server (\S+) can be switched off": Stage._on_released,
    r"the handover is complete": Stage._on_complete,
    r"server (\S+) (?:failed|is out): no reply": Stage._on_late,
}
