"""A stock client in a process of its own, behind one of the drivers in tests/clients.

A driver reads a command a line, makes that call of its library, and prints the result as one line:
a value, nothing for a miss, `true` or `false`, or `error: ` and the cause.

    set KEY VALUE     get KEY        incr KEY STEP    gets KEY         touch KEY SECONDS    clear
    add KEY VALUE     delete KEY     decr KEY STEP    cas KEY VALUE    multi KEY...         pid
    fill KEY=VALUE...

`cas` uses the token of the last `gets`, `multi` prints KEY=VALUE for each hit, `fill` stores in one
batch, and `pid` prints that field of the server's statistics.
"""

import subprocess
from pathlib import Path

from .waiting import PATIENCE, in_background

DRIVERS = Path(__file__).parents[2] / "clients"

# What runs a source file, by its suffix. `./dev clients` tells the last three where libraries are.
RUNNERS = {
    ".py": ["/usr/bin/python3"],
    ".php": ["php"],
    ".rb": ["ruby"],
    ".pl": ["perl"],
    ".java": ["java"],
    ".go": ["go", "run"],
    ".js": ["node"],
}


class Driver:
    def __init__(self, file: str, name: str, address: str) -> None:
        path = DRIVERS / file
        self._process = subprocess.Popen(
            [*RUNNERS[path.suffix], path, name, *address.split(":")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> "Driver":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._process.communicate(timeout=PATIENCE)
        finally:
            self._process.kill()

    def __call__(self, *words: object) -> str:
        assert self._process.stdin and self._process.stdout
        print(*words, file=self._process.stdin, flush=True)
        line = in_background(self._process.stdout.readline).result(PATIENCE)
        assert line, "the driver exited"
        return line.removesuffix("\n")
