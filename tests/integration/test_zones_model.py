"""What the replication protocol guarantees, why it has each rule, and which windows remain."""

import sys
from itertools import combinations_with_replacement
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "model"))

from zones import OPERATIONS, RULES, STARTS, Scenario, explore  # noqa: E402


def findings(operations, start, fault="", without="", attempts=3):
    scenario = Scenario(operations.split(), start, fault.split(), without.split(), attempts)
    return set(explore(scenario)[1])


@pytest.mark.parametrize("start", STARTS)
def test_any_two_operations_are_safe_except_that_a_restore_can_overlap_a_delete(start):
    for pair in combinations_with_replacement(OPERATIONS, 2):
        if "refill" in pair and start != "L":
            continue
        overlap = (
            start == "F"
            and "set" not in pair
            and pair != ("delete", "delete")
            and {"delete", "cdelete"} & set(pair)
        )
        assert findings(" ".join(pair), start) == ({"stale"} if overlap else set()), pair


def test_three_increments_are_exact():
    assert not findings("incr incr incr", "LF")


@pytest.mark.parametrize(
    "start, fault",
    [("LF", "die"), ("F", "die"), ("L", "die"), ("LF", "evict-F")],
)
def test_acknowledged_increments_survive_a_fault(start, fault):
    assert not findings("incr incr", start, fault)


@pytest.mark.parametrize("fault", ["", "die", "evict-F"])
@pytest.mark.parametrize(
    "operations, start",
    [("lock unlock lock", "none"), ("unlock lock lock", "LF"), ("release lock", "LF")],
)
def test_a_lock_has_one_holder_and_stays_released(operations, start, fault):
    assert not findings(operations, start, fault)


# For each rule: operations, start and fault, and what goes wrong without the rule.
NEEDS = {
    "clear": (("release lock", "LF"), "undone"),
    "cas": (("incr incr", "LF"), "differs"),
    "verify": (("set set", "LF"), "differs"),
    "look": (("set delete", "LF"), "orphan"),
    "restore": (("incr", "F"), "inexact"),
    "confirm": (("lock unlock lock", "none"), "stale"),
    "recheck": (("delete incr", "F"), "undone"),
    "resync": (("cdelete refill", "L"), "undone"),
    "quiet": (("lock lock", "F"), "holders"),
    "one-way": (("set set", "LF", "evict-L"), "undone"),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_is_needed(rule):
    scenario, finding = NEEDS[rule]
    assert finding not in findings(*scenario)
    assert finding in findings(*scenario, without=rule)


@pytest.mark.parametrize("operations, attempts", [("incr incr", 1), ("incr incr incr", 2)])
def test_a_copy_needs_three_attempts(operations, attempts):
    assert findings(operations, "LF", attempts=attempts) == {"differs"}


WINDOWS = {
    "a restore shows a deleted value until it is taken back": ("delete incr", "F", "", "stale"),
    "a late copy shows a deleted value on F": ("set delete delete", "LF", "", "stale"),
    "a late copy is restored, which undoes a delete": ("delete add incr", "LF", "", "undone"),
    "L dies before a late copy is taken back": ("delete incr", "LF", "die", "undone"),
    "L evicts a new value, and F's is deleted too": ("set", "LF", "evict-L", "lost"),
    "L evicts a lock just after it was seen": ("lock lock", "LF", "evict-old", "holders"),
    "L evicts a new lock before it is copied": ("lock lock", "none", "evict-L", "holders"),
    "L evicts an increment before it is copied": (
        "incr incr", "LF", "evict-L", "duplicate inexact lost stale"
    ),
}


@pytest.mark.parametrize("window", WINDOWS)
def test_known_window(window):
    *scenario, expected = WINDOWS[window]
    assert findings(*scenario) == set(expected.split())


def test_known_window_a_plain_unlock_removes_the_next_lock_if_the_leader_lacked_the_last():
    traces = explore(Scenario(("unlock", "lock", "lock"), "F"), until="holders")[1]
    assert traces["holders"][:1] == ["a: F delete -> missing"]
    assert "a: L delete -> missing, acknowledged" in traces["holders"]
