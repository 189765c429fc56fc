"""A running mcring: its file, its log, its signals and what it costs."""

import os
import re
import signal
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import psutil
import yaml

from .memcached import freeze
from .waiting import PATIENCE, wait_until
from .wire import RESERVED, Client, Peer

Config = dict[str, Any]

# "address", "thread" or None. A sanitizer makes the size of the process meaningless.
SANITIZER = os.environ.get("MCRING_SANITIZER") or None
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")

# For a pool whose test holds up a request or a reply, and must not have it time out meanwhile.
PATIENT: Config = {"timeout": "60s"}
# For a pool whose earlier owners must be forgotten at once, as a plain ring's are.
FORGETFUL: Config = {"handover": "off", "sweep_after": "off"}


def pool(servers: Iterable[Peer | str | Config], **settings: Any) -> Config:
    """One entry of `pools`, with mcring's own defaults for all but `settings`.

    It is PATIENT if it lists a relay or a scripted server, since those answer when the test says.
    """
    servers = list(servers)
    if any(isinstance(server, Peer) and server.waits_for_test for server in servers):
        settings = PATIENT | settings
    listed = [server.address if isinstance(server, Peer) else server for server in servers]
    return {"servers": listed, **settings}


class Proxy(Peer):
    """`address` is that of the first listener."""

    def __init__(self, binary: Path, path: Path, config: Config, wrapper: Sequence[str]) -> None:
        self.binary = binary
        self.path = path
        self.config = config
        first = config["listen"] if isinstance(config["listen"], str) else config["listen"][0]
        self.address = first if isinstance(first, str) else first["address"]
        self._clients: list[Client] = []
        self._log_path = path.with_suffix(".log")
        self._log_path.write_bytes(b"")
        self.write()
        self.launch(wrapper)

    def launch(self, wrapper: Sequence[str] = ()) -> None:
        """Starts a process on the file as it is. The log goes on."""
        self._exit_seen = False
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen([*wrapper, self.binary, "-c", self.path], stderr=log)

    def end(self, signal_: int = signal.SIGTERM) -> None:
        """Closes the clients that `connect` gave, and waits until the process has gone."""
        while self._clients:
            self._clients.pop().abandon()
        self.process.send_signal(signal_)
        assert self.wait() == (-signal_ if signal_ == signal.SIGKILL else 0)

    def start(self, wrapper: Sequence[str] = (), **changes: Any) -> str:
        """After `end`, with changes to top-level settings. Returns the log until it serves."""
        since = len(self.log())
        if changes:
            self.config = {**self.config, **changes}
            self.write()
        self.launch(wrapper)
        self.wait_for_log("ready: ", since)
        return "\n".join(self.log(since))

    def upgrade(self) -> str:
        """Sends SIGUSR2 and returns what is logged until the upgrade succeeds or fails."""
        since = len(self.log())
        self.process.send_signal(signal.SIGUSR2)
        self.wait_for_log("upgraded to |upgrade failed", since)
        return "\n".join(self.log(since))

    def connect(self, address: str | None = None) -> Client:
        """A client that is closed when the test ends."""
        client = Client(address or self.address)
        self._clients.append(client)
        return client

    def log(self, since: int = 0) -> list[str]:
        """The complete lines so far, without the first `since`."""
        return self._log_path.read_text(errors="replace").split("\n")[since:-1]

    def wait_for_log(self, pattern: str, since: int = 0) -> str:
        def matching_line() -> str | None:
            running = self.process.poll() is None
            line = next((line for line in self.log(since) if re.search(pattern, line)), None)
            assert line or running, f"mcring exited without logging {pattern!r}"
            return line

        return wait_until(matching_line, f"{pattern!r} in the log")

    def write(self, text: str | None = None) -> None:
        """Replaces the file in one step, with `text` or else with `config`."""
        draft = self.path.with_suffix(".new")
        if text is None:
            text = yaml.dump(self.config, Dumper=yaml.CSafeDumper, sort_keys=False)
        draft.write_text(text)
        draft.replace(self.path)

    def hang_up(self) -> str:
        """Sends SIGHUP and returns what is logged until the reload succeeds or fails."""
        since = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_log("reloaded: |reload failed", since)
        return "\n".join(self.log(since))

    def reload(self, **changes: Any) -> str:
        """Changes top-level settings, which must be accepted. Returns what was logged."""
        self.config = {**self.config, **changes}
        self.write()
        logged = self.hang_up()
        assert "reloaded: " in logged
        return logged

    def reload_servers(self, servers: Iterable[Peer | str | Config], **settings: Any) -> str:
        """Reloads with one pool, named main."""
        return self.reload(pools={"main": pool(servers, **settings)})

    def wait_for_probes(self) -> None:
        """No server sees these keys, but a `gat` waits for the first probe of its server."""
        keys = b" ".join(RESERVED + b"%d" % n for n in range(50))
        assert self.exchange(b"gat 0 %s\r\n" % keys) == b"END\r\n"

    def locate(self, keys: list[bytes]) -> dict[bytes, str]:
        """The address of each key's server, according to `mcring locate`."""
        result = subprocess.run(
            [self.binary, "locate", "-c", self.path],
            input=b"".join(key + b"\n" for key in keys),
            capture_output=True,
            timeout=PATIENCE,
        )
        assert result.returncode == 0, result.stderr
        rows = (line.rsplit(b"\t", 2) for line in result.stdout.splitlines())
        return {key: address.decode() for key, _, address in rows}

    def keys_on(self, server: Peer | str, count: int = 1) -> list[bytes]:
        address = server.address if isinstance(server, Peer) else server
        owners = self.locate([b"key%d" % n for n in range(100 + 20 * count)])
        keys = [key for key, owner in owners.items() if owner == address][:count]
        assert len(keys) == count
        return keys

    def freeze(self) -> None:
        freeze(self.process.pid)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def rss(self) -> int:
        return int(psutil.Process(self.process.pid).memory_info().rss)

    def private_rss(self) -> int:
        """Without the pages that files back."""
        memory = psutil.Process(self.process.pid).memory_info()
        return int(memory.rss - memory.shared)

    def peak_rss(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def descriptors(self) -> int:
        return int(psutil.Process(self.process.pid).num_fds())

    def peers(self) -> list[str]:
        """The far end of each IPv4 connection that is open both ways."""
        connections = psutil.Process(self.process.pid).connections("tcp4")
        return ["%s:%d" % c.raddr for c in connections if c.status == psutil.CONN_ESTABLISHED]

    def cpu_seconds(self) -> float:
        times = psutil.Process(self.process.pid).cpu_times()
        return float(times.user + times.system)

    def wait(self) -> int:
        """Waits for an exit that the test expects, and returns its status."""
        wait_until(lambda: self.process.poll() is not None, "mcring to exit")
        self._exit_seen = True
        return self.process.returncode

    def stop(self) -> None:
        """Requires a clean exit. The log is printed, for pytest to show on a failure."""
        try:
            for client in self._clients:
                client.abandon()
            if not self._exit_seen:
                assert self.process.poll() is None, "mcring exited during the test"
                self.process.terminate()
                assert self.wait() == 0
            assert not any(map(SANITIZER_REPORT.search, self.log()))
        finally:
            self.process.kill()
            self.process.wait()
            print(*self.log()[-200:], sep="\n")
