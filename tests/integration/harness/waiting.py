"""Waiting for a condition, and doing something else meanwhile."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

# Seconds before a wait fails. Only a failing test waits this long.
PATIENCE = 40.0


def wait_until(condition: Callable[[], T | None], what: str) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE
    pause = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return value


def wait_until_steady(measure: Callable[[], object], what: str) -> None:
    """Gives a fault the time to show. On a busy machine this may return early, never fail."""

    def is_steady() -> bool:
        before = measure()
        time.sleep(0.1)
        return measure() == before

    wait_until(is_steady, f"{what} to settle")


def in_background(job: Callable[..., T], *arguments: object) -> "Future[T]":
    """Runs `job` on a thread that cannot keep a failed run from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(job(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
