"""A real dnsmasq on loopback. It knows the names that a test gives it, and asks nobody."""

import getpass
import os
import shutil
import signal
import subprocess
from pathlib import Path

from .memcached import freeze
from .waiting import wait_until


class Dns:
    """`hosts` gives the addresses of each name. Names end in `.test`."""

    def __init__(self, port: int, directory: Path, hosts: dict[str, list[str]], *options: str):
        self.address = f"127.0.0.1:{port}"
        self._hosts = directory / f"dns-{port}.hosts"
        self._log = directory / f"dns-{port}.log"
        self._write(hosts)
        program = shutil.which("dnsmasq", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "dnsmasq is not installed"
        self._command = [
            program,
            "--keep-in-foreground",
            "--conf-file=/dev/null",
            "--pid-file=",
            f"--user={getpass.getuser()}",
            "--log-facility=-",
            "--listen-address=127.0.0.1",
            "--bind-interfaces",
            f"--port={port}",
            "--no-resolv",
            "--no-hosts",
            "--local=/#/",
            f"--addn-hosts={self._hosts}",
        ]
        self._start(*options)

    def _start(self, *options: str) -> None:
        command = [*self._command, *options]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stderr=log, env={"LC_ALL": "C"})
        wait_until(self._times_read, "dnsmasq to start")

    def _write(self, hosts: dict[str, list[str]]) -> None:
        lines = (f"{ip} {name}\n" for name, addresses in hosts.items() for ip in addresses)
        self._hosts.write_text("".join(lines))

    def _times_read(self) -> int:
        assert self._process.poll() is None, self._log.read_text()
        return self._log.read_text().count(f"read {self._hosts}")

    def publish(self, hosts: dict[str, list[str]]) -> None:
        """Replaces every record."""
        before = self._times_read()
        self._write(hosts)
        self._process.send_signal(signal.SIGHUP)
        wait_until(lambda: self._times_read() > before, "dnsmasq to read its hosts")

    def restart(self, hosts: dict[str, list[str]], *options: str) -> None:
        """Also replaces the options, which hold any SRV records."""
        self.kill()
        self._write(hosts)
        self._start(*options)

    def queries(self, kind: str, name: str) -> int:
        """How many it has had. Needs the option --log-queries."""
        return self._log.read_text().count(f"query[{kind}] {name} ")

    def freeze(self) -> None:
        freeze(self._process.pid)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
