"""Short runs of the history checker, and proof that it finds what it looks for."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS / "history"))

from history import Failure, History  # noqa: E402
from ledger import Access, Action, Outcome  # noqa: E402


def check(program, *arguments):
    return subprocess.run(
        [sys.executable, TESTS / "history" / "check_history.py", "--mcring", program, *arguments],
        env={**os.environ, "PYTHONPATH": str(TESTS / "integration")},
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.mark.threaded
@pytest.mark.parametrize(
    "actions, seed, journal",
    [("faults", 1, "32MB"), ("faults", 2, "1KB"), ("resizes", 1, "32MB"), ("mixed", 1, "32MB")],
)
def test_no_reply_is_stale_through_outages_and_resizes(binary, actions, seed, journal):
    result = check(binary, "--seconds=4", f"--actions={actions}", f"--seed={seed}",
                   f"--journal={journal}")
    assert result.returncode == 0, result.stdout


def test_a_journal_that_forgets_is_caught(binary):
    """The run ends at its first finding, which is as soon as a server returns with its memory."""
    forgetful = binary.parents[1] / "tests" / "mcring-forgetful"
    result = check(forgetful, "--seconds", "60", "--seed", "1", "--actions", "faults")
    assert result.returncode == 1
    assert "FAILED: stale read" in result.stdout


def play(script):
    """Steps are `ACTION [DATA] OUTCOME [VALUE]`, each from a client of its own, or an event.

    Those joined by & overlap. A cas has the token of the first read. Returns what was found.
    """
    is_counter = "000000" in script
    history = History([], [b"key"]) if is_counter else History([b"key"], [])
    ending = b"" if is_counter else b"\n"
    events = {
        "fault": lambda: history.disturb([b"key"]),
        "resize": lambda: history.unsettle([b"key"]),
        "calm": history.calm,
    }
    played = []
    try:
        for group in script.split(","):
            if group.strip() in events:
                events[group.strip()]()
                continue
            results = []
            for step in group.split("&"):
                action, *words = step.split()
                access = Access(b"key", Action[action.upper()], len(played), 1)
                if words[0].upper() not in Outcome.__members__:
                    access.data = words.pop(0).encode() + ending
                access.value = b"".join(word.encode() + ending for word in words[1:]) or None
                if action == "cas":
                    read = next(a for a in played if a.action is Action.GET)
                    access.expects, access.token_asked_at = read.version, read.start
                played.append(access)
                history.begin([access])
                results.append((access, Outcome[words[0].upper()]))
            for result in results:
                history.finish([result])
    except Failure as failure:
        return str(failure)
    return history.take_complaint()


@pytest.mark.parametrize(
    "script, finding",
    [
        ("fault, set a done, set b done, get done a", "stale read"),
        ("fault, set a done, delete absent, get done a", "stale read"),
        ("fault, set a done, flush done, touch done", "stale read"),
        ("fault, set a done, flush failed, get done a", "stale read"),
        ("fault, set a done, set b silent, get done a", "stale read"),
        ("fault, set a failed, set b done, get done a", "stale read"),
        ("fault, set a done & set b done, get done a, get done b", "stale read"),
        ("fault, set a done, get done z", "never this key's"),
        ("fault, set a done, set b done, append c done, get done a c", "stale read"),
        ("fault, set a done, append b done & append c done, get done a c", "lacks"),
        ("fault, set a done, add b present & get done b", "stale read"),
        ("fault, set a done, get done b & add b present", "refused"),
        ("fault, set a done, get done a, set b done, cas c done", "a cas succeeded"),
        ("fault, set a done, get done a, cas b done & cas c done", "a cas succeeded"),
        ("fault, set 1000000 done, increment done 1000001, get done 1000000", "went back"),
        ("fault, set 1000000 done, increment done 1000001 & increment done 1000001", "went back"),
        ("fault, set 1000000 done, increment done 1000002", "more increments"),
        ("set a done, get absent", "a miss"),
        ("set a failed", "an error"),
        ("set a done, get done a, cas b present", "a cas was refused"),
        ("resize, calm, set a done, get done a, cas b present", "a cas was refused"),
        ("set a done, resize, get absent", "a miss"),
        ("add a done, resize, add b done", "two holders"),
        ("add a done, add b done", "two holders"),
        ("delete absent, add a done & add b done", "two holders"),
    ],
)
def test_a_wrong_history_is_refused(script, finding):
    assert finding in play(script)


@pytest.mark.parametrize(
    "script",
    [
        "fault, set a done, set b failed, get done a, get done b",
        "fault, set a done, get absent, get done a",
        "fault, add a done, add b done",
        "fault, set 1000000 done, increment failed, increment done 1000002",
        "set a done, set b done & get done a, get done b",
        "set a done, append b done & append c done, get done a c b",
        "add a done, delete done & add b done",
        "set a done, get done a, resize, calm, cas b present",
    ],
)
def test_a_possible_history_is_accepted(script):
    assert play(script) is None
