"""One of the proxies of a run: how to reach it, and what its log and its metrics say."""

import re
import signal
from collections.abc import Callable, Collection
from typing import Any

from harness import Client, Rig, wait_until
from harness.admin import Metrics
from harness.certificates import Authority, TlsClient
from history import Failure

WORKERS = 3
TRANSPORTS = ("tcp", "tls", "unix")
# What an upgrade closes, and what the end of a process does.
NOT_PASSED_ON = ("tls", "admin")
EVERYTHING = (*TRANSPORTS, "admin")


class Member:
    """`config` is what all proxies share. Its `listen` has only the listeners that come and go."""

    def __init__(self, rig: Rig, number: int, config: dict[str, Any], has_state: bool) -> None:
        self.number = number
        self._state_dir = rig.directory / f"state-{number}"
        self._has_state = has_state
        # Each rises as the proxy may begin to close such connections, and again as it serves them.
        self._eras = dict.fromkeys(EVERYTHING, 0)
        self.admin = rig.address()
        self._control = rig.address("unix")
        self.addresses = {"tcp": rig.address(), "tls": rig.address(), "unix": rig.address("unix")}
        authority = Authority(rig.directory, f"authority-{number}")
        self._tls_context = authority.context()
        # A busy machine may take long over a handshake.
        tls = {**authority.issue(f"proxy-{number}"), "handshake_timeout": "1m"}
        plain, secure, local = self.addresses.values()
        self._listeners = [plain, {"address": secure, "tls": tls}, local]
        self.proxy = rig.proxy(**self._complete(config))
        self.is_handing_over = False
        self.handovers = 0  # that it has completed
        self.released: list[str] = []  # servers that it no longer needs, for the reader to take
        self._late: set[str] = set()
        self._timeouts: dict[str, float] = {}
        self._log_position = 0
        self._on_reload: Callable[[], None] | None = lambda: None
        self._was_refused = False
        self.follow_log()

    def _complete(self, config: dict[str, Any]) -> dict[str, Any]:
        listen = self._listeners + config["listen"]
        own = {"threads": WORKERS, "admin": self.admin, "control": self._control}
        state = {"state_dir": str(self._state_dir)} if self._has_state else {}
        return config | {"listen": listen} | own | state

    def connect(self, transport: str = "tcp") -> Client:
        if transport == "tls":
            return TlsClient(self.addresses["tls"], self._tls_context)
        return Client(self.addresses[transport])

    def write(self, config: dict[str, Any]) -> None:
        self.proxy.config = self._complete(config)
        self.proxy.write()

    def hang_up(self, on_applied: Callable[[], None], is_bad: bool) -> None:
        """`on_applied` runs at the reload's place in the log, before what follows it is heard."""
        self._on_reload = on_applied
        self.proxy.process.send_signal(signal.SIGHUP)
        self._await_reload("the reload")
        if self._was_refused != is_bad:
            raise Failure("a bad file was applied" if is_bad else "a good file was refused")

    def _await_reload(self, what: str) -> None:
        def has_reloaded() -> bool:
            if self.proxy.process.poll() is not None:
                raise Failure(f"the proxy exited in {what}")
            self.follow_log()
            return not self._on_reload

        wait_until(has_reloaded, what)

    # One process after another

    def era(self, transport: str) -> int:
        return self._eras[transport]

    def is_closing(self, transport: str) -> bool:
        return self._eras[transport] % 2 == 1

    def may_have_closed(self, transport: str, era: int) -> bool:
        """A connection that was opened in that era."""
        return era % 2 == 1 or self._eras[transport] != era

    def await_service(self, transport: str) -> int:
        """Returns the era."""
        wait_until(lambda: not self.is_closing(transport), "the proxy to serve again")
        return self._eras[transport] // 2 * 2

    def _turn_era(self, transports: Collection[str]) -> None:
        for transport in transports:
            self._eras[transport] += 1

    def _take_leave(self, transports: Collection[str]) -> None:
        """The next program counts from 0."""
        self._late = self.take_late()
        self._timeouts = {}
        self._turn_era(transports)

    def end(self, signal_: int) -> None:
        self._take_leave(EVERYTHING)
        self.proxy.end(signal_)
        self.follow_log()

    def start(self, on_applied: Callable[[], None]) -> None:
        self._on_reload = on_applied
        try:
            self.proxy.launch()
            self._await_reload("the start")
        finally:
            self._turn_era(EVERYTHING)

    def upgrade(self, on_applied: Callable[[], None]) -> None:
        self._take_leave(NOT_PASSED_ON)
        self._on_reload = on_applied
        try:
            self.proxy.process.send_signal(signal.SIGUSR2)
            self._await_reload("the upgrade")
        finally:
            self._turn_era(NOT_PASSED_ON)
        if self._was_refused:
            raise Failure("an upgrade failed")

    @property
    def has_unfinished_state(self) -> bool:
        return (self._state_dir / "unfinished.state").exists()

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
        assert self._on_reload, "the proxy reloaded without being told to"
        self._on_reload()
        self._on_reload, self._was_refused = None, False

    def _on_refused(self) -> None:
        self._on_reload, self._was_refused = None, True

    def _on_released(self, address: str) -> None:
        self.released.append(address)

    def _on_complete(self) -> None:
        self.is_handing_over = False
        self.handovers += 1

    def _on_late(self, address: str) -> None:
        self._late.add(address)

    # The metrics

    def metrics(self) -> Metrics:
        return Metrics(self.admin)

    def describe(self) -> str:
        sample = r"^mcring_(?:server_(?:state|outages|stale|guest|purge|errors)|sweep).* [1-9]\d*$"
        return "\n".join(re.findall(sample, self.metrics().text, re.MULTILINE))

    def state(self, address: str) -> str | None:
        """None for a server that the proxy does not show."""
        metrics = self.metrics()
        if address in metrics.by("server_state", "server", state="up"):
            return "up"
        return "out" if address in metrics.by("server_state", "server") else None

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


NEWS: dict[str, Callable[..., None]] = {
    r"reloaded: |ready: ": Member._on_reloaded,
    r"reload failed|upgrade failed": Member._on_refused,
    r"server (\S+) can be switched off": Member._on_released,
    r"the handover is complete": Member._on_complete,
    r"server (\S+) (?:failed|is out): no reply": Member._on_late,
}
