"""A cluster's etcd, servers and members, for the history checker to disturb."""

import argparse
import contextlib
import json
import re
import signal
import subprocess

from cluster_ledger import Ledger
from harness import Client, Proxy, Rig, storage
from harness.proxy import Config
from history import Failure

THREADS = 2
# A zone has this many servers, of which a resize may use all. A plain pool has twice as many.
ZONE_SERVERS = 3
# The default would have each resize last two minutes.
SWEEP_AFTER = "2s"
# A server that flaps is kept out for a while.
SETTLE_SECONDS = 150
CLIENT_LOGIN = {"user": "app", "password": "for-clients"}
SERVER_LOGIN = {"user": "mcring", "password": "for-servers"}

Layout = dict[int, int]  # weights, by the number of the server


class Seat:
    """The place of one member, which one process after another takes."""

    def __init__(self, number: int, proxy: Proxy) -> None:
        self.number = number
        self.proxy = proxy
        self.life = 0  # how many processes have gone before
        self.is_serving = True  # it has logged that it is ready, and has not been told to end
        self.is_ending = False
        self.is_upgrading = False
        self.is_excused = False  # from serving, though not from being right
        self.upgrade_failure = ""  # its reason
        self.needs_reload = False
        self._position = proxy.path.with_suffix(".log").stat().st_size

    def __str__(self) -> str:
        return f"{self.proxy.path.stem} ({self.proxy.process.pid})"

    def connect(self) -> Client:
        """It has logged in, if the member has users."""
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(Client(self.proxy.address))
            if "users" in self.proxy.config:
                client.send(storage(b"login", " ".join(CLIENT_LOGIN.values()).encode()))
                if not (line := client.line()):
                    raise ConnectionError("the connection closed")
                if line != b"STORED\r\n":
                    raise Failure(f"{self} answered a login with {line!r}")
            stack.pop_all()
        return client

    def end(self, signal_: int) -> None:
        self.is_serving, self.is_ending = False, True
        self.proxy.process.send_signal(signal_)

    def start(self) -> None:
        self.poll()
        self.proxy.launch()
        self.life += 1
        self.is_ending = self.needs_reload = False

    def upgrade(self) -> None:
        self.is_upgrading, self.upgrade_failure = True, ""
        self.proxy.process.send_signal(signal.SIGUSR2)

    def poll(self) -> None:
        """Follows the log, and sends the SIGHUP that is due once the process can take it."""
        status = self.proxy.process.poll()
        if status is not None and not self.is_ending:
            raise Failure(f"{self} exited with status {status}")
        with self.proxy.path.with_suffix(".log").open("rb") as log:
            log.seek(self._position)
            news = b"".join(log.read().rpartition(b"\n")[:2])
        self._position += len(news)
        if bad := re.search(rb".*(reload failed|Sanitizer|runtime error:).*", news):
            raise Failure(f"{self} logged: {bad[0].decode()}")
        self.is_serving |= b"ready: " in news and not self.is_ending
        if failure := re.search(rb"upgrade failed.*?: (.+)", news):
            self.upgrade_failure = failure[1].decode()
        self.is_upgrading &= not (b"upgraded to " in news or failure)
        if self.needs_reload and self.is_serving and not self.is_upgrading:
            self.needs_reload = False
            self.proxy.process.send_signal(signal.SIGHUP)


class Stage:
    def __init__(self, rig: Rig, ledger: Ledger, arguments: argparse.Namespace) -> None:
        self.ledger = ledger
        self.directory = rig.directory
        self.etcd = rig.etcd(arguments.etcd_nodes)
        self.settings: Config = {"sweep_after": SWEEP_AFTER}
        config: Config = {"threads": THREADS}
        options = []
        if arguments.logins:
            passwords = rig.directory / "users"
            passwords.write_text(":".join(SERVER_LOGIN.values()) + "\n")
            options = ["-Y", str(passwords)]
            self.settings["login"] = SERVER_LOGIN
            config["users"] = {CLIENT_LOGIN["user"]: {"password": CLIENT_LOGIN["password"]}}
        self.settings |= arguments.pool
        count = ZONE_SERVERS * (arguments.zones or 2)
        self.servers = [rig.memcached(options=options) for _ in range(count)]
        self.relays = [rig.shared_relay(server) for server in self.servers]
        numbers = range(len(self.servers))
        names = "abc"[: arguments.zones or 0]
        self.zones = {name: numbers[n::len(names)] for n, name in enumerate(names)}
        self.layout: Layout = dict.fromkeys(numbers[: 2 * (arguments.zones or 2)], 1)
        limits = {"limits": {"journal": arguments.journal}} if arguments.journal else {}
        config |= {"pools": self.pools(self.layout), **limits}
        self.members = rig.members(
            None if arguments.without_cluster else self.etcd,
            count=arguments.proxies,
            cluster={"lease": f"{arguments.lease * 1000:.0f}ms"},
            relayed=True,
            zones=names,
            **config,
        )
        self.seats = [Seat(number, proxy) for number, proxy in enumerate(self.members)]
        # A soak measures the first process from start to end.
        self.replaceable = self.seats[1:] if arguments.soak else self.seats

    def pools(self, layout: Layout) -> Config:
        def listed(numbers: range) -> list[Config]:
            chosen = [n for n in numbers if n in layout]
            return [{"address": self.relays[n].address, "weight": layout[n]} for n in chosen]

        if self.zones:
            zones = {name: {"servers": listed(numbers)} for name, numbers in self.zones.items()}
            return {"main": {"zones": zones, **self.settings}}
        return {"main": {"servers": listed(range(len(self.servers))), **self.settings}}

    def give(self, seat: Seat, layout: Layout) -> None:
        seat.proxy.config = seat.proxy.config | {"pools": self.pools(layout)}
        seat.proxy.write()
        seat.needs_reload = True

    def poll(self) -> None:
        for seat in self.seats:
            seat.poll()

    def coordinator(self) -> Seat | None:
        """None also if etcd does not answer."""
        with contextlib.suppress(OSError):
            proxy = self.members.find_coordinator()
            return next((seat for seat in self.seats if seat.proxy is proxy), None)
        return None

    def ask(self, seat: Seat, command: str, *options: str) -> "subprocess.Popen[bytes]":
        """Its output goes to a file beside the member's log."""
        proxy = seat.proxy
        with proxy.path.with_suffix(f".{command}").open("wb") as output:
            words = [str(proxy.binary), command, "-c", str(proxy.path), *options]
            return subprocess.Popen(words, stdout=output, stderr=output)

    def record(self) -> None:
        """Leaves what etcd holds and what each member says beside the logs, and kills them."""
        with contextlib.suppress(OSError):
            (self.directory / "etcd.json").write_text(json.dumps(self.etcd.items(), indent=1))
        for seat in self.seats:
            status = self.ask(seat, "status")
            with contextlib.suppress(subprocess.TimeoutExpired):
                status.wait(1)
            status.kill()
            status.wait()
        for seat in self.seats:
            seat.end(signal.SIGKILL)
            seat.proxy.wait()
