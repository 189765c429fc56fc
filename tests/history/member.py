"""One of the proxies of a run: how to reach it, and what its log and its metrics say."""

import re
import signal
from collections.abc import Callable
from typing import Any

from harness import Client, Rig, wait_until
from harness.admin import Metrics
from harness.certificates import Authority, TlsClient
from history import Failure

WORKERS = 3
TRANSPORTS = ("tcp", "tls", "unix")


class Member:
    """`config` is what all proxies share. Its `listen` has only the listeners that come and go."""

    def __init__(self, rig: Rig, number: int, config: dict[str, Any]) -> None:
        self.number = number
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
        self._on_reload: Callable[[], None] | None = None
        self._was_refused = False

    def _complete(self, config: dict[str, Any]) -> dict[str, Any]:
        listen = self._listeners + config["listen"]
        own = {"threads": WORKERS, "admin": self.admin, "control": self._control}
        return config | {"listen": listen} | own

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

        def has_reloaded() -> bool:
            self.follow_log()
            return not self._on_reload

        wait_until(has_reloaded, "the reload")
        if self._was_refused != is_bad:
            raise Failure("a bad file was applied" if is_bad else "a good file was refused")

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
    r"reloaded: ": Member._on_reloaded,
    r"reload failed": Member._on_refused,
    r"server (\S+) can be switched off": Member._on_released,
    r"the handover is complete": Member._on_complete,
    r"server (\S+) (?:failed|is out): no reply": Member._on_late,
}
