"""Runs programs on chosen cores, and ends them however the benchmark ends."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"
START_SECONDS = 20

Cores = int | str  # one, or a list as taskset takes it


class BenchError(Exception):
    """A failure whose message is all that the user needs."""


@dataclass(frozen=True)
class Service:
    pid: int
    port: int
    output: int  # the descriptor of a file that has all it has printed

    def count_logged(self, text: str) -> int:
        return os.pread(self.output, os.fstat(self.output).st_size, 0).count(text.encode())

    def has_logged(self, text: str) -> bool:
        return self.count_logged(text) > 0

    def wait_for_log(self, text: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self.has_logged(text):
            if time.monotonic() > deadline:
                raise BenchError(f"no '{text}' in the log within {START_SECONDS} seconds")
            time.sleep(0.005)


def pinned(command: list[str], core: Cores) -> list[str]:
    """Both wrappers exec, so the process id is the program's. It dies if this script is killed."""
    return ["setpriv", "--pdeathsig", "KILL", "taskset", "--cpu-list", str(core), *command]


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A port that the kernel offers to nobody else, but that a server can still listen on."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        yield holder.getsockname()[1]


def wait_until_listening(name: str, process: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        if time.monotonic() > deadline:
            raise BenchError(f"{name} did not listen within {START_SECONDS} seconds")
        time.sleep(0.005)
    raise BenchError(f"{name} exited with status {process.returncode} before it listened")


@contextlib.contextmanager
def serving(name: str, command: list[str], port: int, core: Cores) -> Iterator[Service]:
    """Runs a program that listens on `port`. A BenchError raised meanwhile gains its output."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        process = subprocess.Popen(
            pinned(command, core), stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            wait_until_listening(name, process, port)
            yield Service(process.pid, port, log.fileno())
        except BenchError as error:
            log.seek(0)
            for line in log.read().splitlines()[-10:]:
                error.add_note(f"{name}: {line}")
            raise
        finally:
            process.kill()
            process.wait()
