"""Fails a program's allocations or system calls, through tests/faults/shortage.c."""

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntFlag
from pathlib import Path

ENDLESS = 2**62


class Scope(IntFlag):
    ALLOCATIONS = 1
    SYSTEM_CALLS = 2
    MAIN_THREAD = 4
    OTHER_THREADS = 8
    ALL_THREADS = 12
    WATCHING = 16
    MAKING_LOOPS = 32


class Plan(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("count", "first", "last", "scope")]


class Shortage:
    """It affects a program that is run with `environment`, or behind `wrapper`."""

    def __init__(self, binary: Path, directory: Path) -> None:
        path = directory / "plan"
        path.write_bytes(bytes(Plan()))
        with path.open("r+b") as file:
            self._plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
        variables = {
            "LD_PRELOAD": str((binary.parents[1] / "tests/libshortage.so").resolve(strict=True)),
            "SHORTAGE_PLAN": str(path),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }
        self.environment = {**os.environ, **variables}
        self.wrapper = ["env", *(f"{name}={value}" for name, value in variables.items())]

    @contextmanager
    def at(self, scope: Scope, number: int, count: int = 1) -> Iterator[None]:
        """Fails `count` calls in a row, starting with that number. The first is 1."""
        self._plan.count = 0
        self._plan.first = number
        self._plan.last = number + count - 1
        self._plan.scope = scope
        try:
            yield
        finally:
            self._plan.scope = 0

    @property
    def count(self) -> int:
        """The calls that were in scope, failed or not."""
        return int(self._plan.count)
