"""A real memcached, which a test can kill, freeze and bring back."""

import getpass
import signal
import subprocess
from urllib.parse import unquote_to_bytes

import psutil

from .installed import MEMCACHED, memcached_has
from .waiting import wait_until
from .wire import RESERVED, Client, Peer, accepts, endpoint

KEYS_PER_GET = 60


def freeze(pid: int) -> None:
    """Returns once every thread of the process has stopped."""
    process = psutil.Process(pid)
    process.suspend()
    wait_until(
        lambda: all(
            psutil.Process(thread.id).status() == psutil.STATUS_STOPPED
            for thread in process.threads()
        ),
        f"process {pid} to stop",
    )


class Memcached(Peer):
    def __init__(self, address: str, *options: str) -> None:
        self.address = address
        _, target = endpoint(address)
        where = ["-s", target] if isinstance(target, str) else ["-l", target[0], f"-p{target[1]}"]
        self._command = [MEMCACHED, "-U0", "-t1", "-u", getpass.getuser(), *where, *options]
        self.start()

    @property
    def port(self) -> int:
        return int(self.address.rpartition(":")[2])

    def start(self) -> None:
        """Starts it empty, on the same address as before."""
        self._process = subprocess.Popen(self._command)
        wait_until(self._is_up, f"memcached on {self.address}")

    def _is_up(self) -> bool:
        assert self._process.poll() is None, f"{self._command} exited"
        return accepts(self.address)

    def fetch(self, keys: list[bytes]) -> dict[bytes, bytes]:
        """In batches, because 1.6.12 misreads a line that outgrows its buffer of 16 KB."""
        found: dict[bytes, bytes] = {}
        with Client(self.address) as client:
            for start in range(0, len(keys), KEYS_PER_GET):
                found |= client.get_many(keys[start:start + KEYS_PER_GET])
        return found

    def keys(self, own: bool = False) -> set[bytes]:
        """The keys of clients' live items, or with `own` those of mcring's own.

        `curr_items` counts both. This takes the crawler, and a proxy that wants it meanwhile is
        told that it is busy, so poll with `fetch` where that matters.
        """
        lines = wait_until(self._dump, f"the crawler of {self.address}")[:-1]
        keys = (unquote_to_bytes(line.split(b" ")[0].removeprefix(b"key=")) for line in lines)
        return {key for key in keys if key.startswith(RESERVED) == own}

    def _dump(self) -> list[bytes] | None:
        with Client(self.address) as client:
            scope = b"hash" if memcached_has("dump") else b"all"
            client.send(b"lru_crawler metadump %s\r\n" % scope)
            lines = []
            while (line := client.line()).startswith((b"key=", b"OK")):
                lines += [line] if line.startswith(b"key=") else []
        if line.startswith((b"BUSY", b"ERROR locked")):
            return None
        assert line == b"END\r\n", line
        return [*lines, line]

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def freeze(self) -> None:
        """The kernel still accepts connections and bytes for it, but nothing answers."""
        freeze(self._process.pid)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)
