"""Short runs of the history checker, and proof that it finds what it looks for."""

import contextlib
import io
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS / "history"))

from cast import Node  # noqa: E402
from dialects import Binary, Meta  # noqa: E402
from footprint import MB, Reading, find_growth  # noqa: E402
from harness import SANITIZER, frames, wait_until  # noqa: E402
from history import Failure, History  # noqa: E402
from ledger import Access, Action, Excuse, Outcome  # noqa: E402
from witness import Witness  # noqa: E402
from zone_audit import audit  # noqa: E402


def check(program, *arguments):
    return subprocess.run(
        [sys.executable, TESTS / "history" / "check_history.py", "--mcring", program, *arguments],
        env={**os.environ, "PYTHONPATH": str(TESTS / "integration")},
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.mark.threaded
@pytest.mark.parametrize(
    "options",
    [
        "--actions=faults --seed=1 --with=evicting,refusing,hot",
        "--actions=faults --seed=2 --with=unix,slow --journal=1KB",
        "--actions=resizes --seed=1 --with=unix,large,hot",
        "--actions=mixed --seed=1 --with=evicting,refusing,unix",
    ],
)
@pytest.mark.needs("meta_echo")
@pytest.mark.long
def test_no_reply_is_stale_through_outages_and_resizes(binary, options):
    result = check(binary, "--seconds=3", *options.split())
    assert result.returncode == 0, result.stdout
    assert re.search(r"protocol +[\d,]+ binary, [\d,]+ meta, [\d,]+ text", result.stdout)
    if "evicting" in options:
        assert re.search(r"full .*\d refusals", result.stdout)


@pytest.mark.threaded
@pytest.mark.needs("meta_echo")
@pytest.mark.long
def test_a_server_that_slows_down_causes_no_miss_and_no_error(binary):
    result = check(binary, "--seconds=0.1", "--actions=slowdowns", "--seed=1",
                   "--with=slow,unix,large")
    assert result.returncode == 0, result.stdout
    assert "1 slow down" in result.stdout


@pytest.mark.threaded
@pytest.mark.needs("meta_echo")
@pytest.mark.long
def test_three_proxies_lose_nothing_while_a_change_rolls_out(binary):
    result = check(binary, "--seconds=0.1", "--proxies=3", "--actions=resizes", "--seed=1",
                   "--with=unix")
    assert result.returncode == 0, result.stdout
    assert "1 rolled out in time" in result.stdout


@pytest.mark.threaded
@pytest.mark.parametrize(
    "options, action",
    [
        ("--zones=2 --actions=losses --seed=2 --with=hot", "lose zone"),
        ("--zones=3 --actions=shapes --seed=1 --with=unix", "make plain"),
        ("--zones=2 --actions=losses --seed=1 --with=none --proxies=2", "lose zone"),
    ],
)
@pytest.mark.needs("meta_echo")
@pytest.mark.long
def test_zones_keep_their_promises(binary, options, action):
    result = check(binary, "--seconds=0.1", *options.split())
    assert result.returncode == 0, result.stdout
    assert f"1 {action}" in result.stdout
    assert re.search(r"audit +[\d,]+ keys compared", result.stdout)


SUCCESSIONS = "--seconds=0.1", "--actions=successions", "--seed=1", "--with=none"


@pytest.mark.threaded
@pytest.mark.needs("meta_echo")
@pytest.mark.long
def test_a_handover_outlasts_a_restart_an_upgrade_and_a_kill(binary):
    result = check(binary, *SUCCESSIONS)
    assert result.returncode == 0, result.stdout
    assert re.search(r"action .*1 kill of the proxy, .*1 restart, .*1 upgrade", result.stdout)


@pytest.mark.needs("meta_echo")
@pytest.mark.long
def test_a_proxy_that_keeps_no_state_is_caught(binary):
    result = check(binary, *SUCCESSIONS, "--stateless")
    assert result.returncode == 1
    assert re.search("FAILED: (stale read|.*: (a miss|two holders))", result.stdout), result.stdout


@pytest.mark.needs("meta_echo")
@pytest.mark.long
def test_a_zone_that_returns_with_old_values_is_caught(binary):
    forgetful = binary.parents[1] / "tests" / "mcring-forgetful"
    result = check(forgetful, "--seconds=60", "--seed=2", "--zones=2", "--actions=losses",
                   "--with=none")
    assert result.returncode == 1
    findings = "FAILED: (stale read|a cas succeeded|the zones hold|a zone lacks)"
    assert re.search(findings, result.stdout), result.stdout


@pytest.mark.parametrize(
    "held, may_lack, finding",
    [
        ([b"1", b"2"], [b"key"], "different values"),
        ([b"1", None], [], "a zone lacks"),
        ([b"1", None], [b"key"], None),
    ],
)
def test_an_audit_compares_the_zones(rig, held, may_lack, finding):
    places = {b"key": {zone: Node(rig.memcached()) for zone in "ab"}}
    for node, value in zip(places[b"key"].values(), held):
        node.server.store({b"key": value} if value else {})
    with pytest.raises(Failure, match=finding) if finding else contextlib.nullcontext():
        assert audit(places, may_lack, History([b"key"], [])) == {b"key"}


@pytest.mark.needs("meta_echo")
@pytest.mark.long
def test_a_journal_that_forgets_is_caught(binary):
    """The run ends at its first finding, which is as soon as a server returns with its memory."""
    forgetful = binary.parents[1] / "tests" / "mcring-forgetful"
    result = check(forgetful, "--seconds", "60", "--seed", "1", "--actions", "faults",
                   "--with", "none")
    assert result.returncode == 1
    assert re.search("FAILED: (stale read|a cas succeeded)", result.stdout), result.stdout


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer's process has no meaningful size")
@pytest.mark.parametrize("kind", ["memory", "descriptors"])
@pytest.mark.needs("meta_echo")
def test_a_soak_finds_a_leak_of_one_kind_and_none_of_the_other(binary, tmp_path, kind):
    leaky = tmp_path / "mcring"
    library = binary.parents[1] / "tests" / "leak.so"
    leaky.write_text(f"#!/bin/sh\nLEAK={kind} LD_PRELOAD='{library}' exec '{binary}' \"$@\"\n")
    leaky.chmod(0o755)
    result = check(leaky, "--soak", "--seconds=0.1", "--actions=reloads", "--seed=1",
                   "--with=unix")
    assert result.returncode == 1
    assert re.search(rf"FAILED: {kind} grew from [^,]+\n", result.stdout), result.stdout


@pytest.mark.parametrize(
    "megabytes, descriptors, findings",
    [
        ([4, 5, 5, 5, 5, 5.9], [30] * 6, []),
        ([4, 4, 9, 9, 9, 4], [30, 30, 40, 40, 30, 40], []),
        ([4, 4.4, 4.8, 5.2, 5.6, 6], [30] * 6, ["memory grew from 4.40 to 5.60 MB"]),
        ([4] * 6, [30, 30, 30, 31, 31, 31], ["descriptors grew from 30 to 31"]),
    ],
)
def test_growth_is_what_lasts_through_the_last_third(megabytes, descriptors, findings):
    readings = [Reading(size * MB, count) for size, count in zip(megabytes, descriptors)]
    assert find_growth(readings) == findings


def hear(dialect, actions, replies):
    """The outcomes of a quiet pipeline, whose opaques count from 1."""
    accesses = [Access(b"k", Action[name], 0, n) for n, name in enumerate(actions.split(), 1)]
    stream = io.BytesIO(replies)
    client = SimpleNamespace(line=stream.readline, read=stream.read)
    results = dialect.collect(client, dialect.word(accesses, Random(1)))
    return " ".join(outcome.name for _, outcome in results)


def response(op, opaque, value=b""):
    return frames.HEADER.pack(0x81, op, 0, 0, 0, 0, len(value), opaque, 0) + value


ERROR = b"SERVER_ERROR server unavailable\r\n"
GETKQ, NOOP = frames.Op.GETKQ, response(frames.Op.NOOP, 0)


@pytest.mark.parametrize(
    "replies, outcomes",
    [
        (b"", "DONE ABSENT DONE"),
        (ERROR + b"VA 1 O2\r\nx\r\nNS O3\r\n", "FAILED DONE PRESENT"),
        (ERROR, "SILENT ABSENT SILENT"),
        (ERROR * 2, "FAILED ABSENT FAILED"),
    ],
)
def test_a_quiet_pipelines_errors_go_to_the_writes_that_they_can_be_for(replies, outcomes):
    assert hear(Meta(), "SET GET ADD", replies + b"MN\r\n") == outcomes


@pytest.mark.parametrize(
    "dialect, replies",
    [
        (Meta(), b"VA 1 O2\r\nx\r\nVA 1 O1\r\nx\r\nMN\r\n"),
        (Meta(), b"EN O1\r\nMN\r\n"),
        (Meta(), ERROR + b"MN\r\n"),
        (Binary(), response(GETKQ, 3, b"x") + NOOP),
        (Binary(), response(frames.Op.SET, 1) + NOOP),
        (Binary(), b""),
    ],
    ids=["out of order", "not quiet", "an error", "another's opaque", "another's opcode", "closed"],
)
def test_a_wrong_reply_to_quiet_gets_is_refused(dialect, replies):
    with pytest.raises(Failure):
        hear(dialect, "GET GET", replies)


EVENTS = {
    "fault": {Excuse.FAULT},
    "resize": {Excuse.MOVE},
    "evicting": {Excuse.FULL, Excuse.LOSS},
    "refusing": {Excuse.FULL},
    "calm": set(),
    "zones": {Excuse.COPIES},
    "lost zone": {Excuse.COPIES, Excuse.LEADER},
}


def play(script):
    """Steps are `ACTION [DATA] OUTCOME [VALUE]`, each from a client of its own, or an event.

    Those joined by & overlap, and end in the order written. `ACTION@1` goes through a second proxy.
    `A > B` are sent one after the other, and both overlap the rest of their group. A cas has the
    token of the first read. A failure's VALUE is its error. Returns what was found.
    """
    is_counter = "000000" in script
    history = History([], [b"key"]) if is_counter else History([b"key"], [])
    ending = b"" if is_counter else b"\n"
    played = []

    def begin(step):
        name, *words = step.split()
        action, _, proxy = name.upper().partition("@")
        access = Access(b"key", Action[action], len(played), 1, proxy=int(proxy or 0))
        if words[0].upper() not in Outcome.__members__:
            access.data = words.pop(0).encode() + ending
        if words[0] == "failed":
            access.error = " ".join(words[1:]).encode()
        else:
            access.value = b"".join(word.encode() + ending for word in words[1:]) or None
        if access.action is Action.CAS:
            read = next(a for a in played if a.action is Action.GET)
            access.expects, access.token_asked_at = read.version, read.start
        played.append(access)
        history.begin([access])
        return access, Outcome[words[0].upper()]

    try:
        for group in script.split(","):
            if group.strip() in EVENTS:
                history.excuse({b"key": EVENTS[group.strip()]})
                continue
            chains = [chain.split(">") for chain in group.split("&")]
            for result, (_, *later) in zip([begin(chain[0]) for chain in chains], chains):
                history.finish([result])
                for step in later:
                    history.finish([begin(step)])
    except Failure as failure:
        return str(failure)
    return history.take_complaint()


LAGGING = "get done 1000001 > get done 1000000"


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
        ("set a done, set b lost, get absent", "a miss"),
        ("set a done, set b lost, get done b, get done a", "stale read"),
        ("set a lost, set b done, get done a", "stale read"),
        ("set a done, get done a, cas b present", "a cas was refused"),
        ("resize, calm, set a done, get done a, cas b present", "a cas was refused"),
        ("set a done, resize, get absent", "a miss"),
        ("add a done, resize, add b done", "two holders"),
        ("add a done, add b done", "two holders"),
        ("delete absent, add a done & add b done", "two holders"),
        ("add a done, add b done & delete done, delete absent", "a miss"),
        ("set 1000000 done, increment done, get done 1000000", "lacks some of 1"),
        ("set 1000000 done, increment done, increment done 1000001", "lacks some of 1"),
        ("fault, calm, set a done, get absent", "a miss"),
        ("evicting, set a done, set b done, get done a", "stale read"),
        ("evicting, set a failed server unavailable", "an error"),
        ("evicting, calm, set a done, get absent", "a miss"),
        ("refusing, set a done, get absent", "a miss"),
        ("refusing, set a failed out of memory, set b done, get absent", "a miss"),
        ("set a failed out of memory", "an error"),
        # A read may lag only while the key moves and another proxy's write is in flight.
        ("set a done, get done b > get done a & set@1 b done", "stale read"),
        ("resize, set a done, get done b > get done a & set b done", "stale read"),
        ("resize, set a done, get done b & set@1 b done, get done a", "stale read"),
        ("resize, set a done, set c done > get done a & set@1 b done", "stale read"),
        (f"set 1000000 done, {LAGGING} & increment@1 done", "went back"),
        (f"resize, set 1000000 done, {LAGGING} & increment done", "went back"),
        ("resize, set 1000000 done, increment done 1000001 & increment@1 done 1000001", "back"),
        # With a zone left, only a write that depends on the item may fail.
        ("lost zone, set a done, get absent", "a miss"),
        ("lost zone, set a failed", "an error"),
        ("lost zone, set a done, append b failed, get absent", "a miss"),
        ("lost zone, add a done, add b done", "two holders"),
        ("lost zone, set a done, set b done, get done a", "stale read"),
        ("zones, set 1000000 done, increment failed", "an error"),
        ("zones, set 1000000 done, increment done 1000001, get done 1000000", "went back"),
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
        "set a done, set b lost, get lost, get done a, get done b",
        "set 1000000 done, increment lost, increment done 1000002",
        "fault, set 1000000 done, increment failed, increment done 1000002",
        "set a done, set b done & get done a, get done b",
        "set a done, append b done & append c done, get done a c b",
        "add a done, delete done & add b done",
        "set a done, get done a, resize, calm, cas b present",
        "evicting, set a done, calm, get absent",
        "refusing, set a done, set b failed out of memory, calm, get absent",
        "refusing, set a done, append b absent, get done a",
        "resize, set a done, get done b > get done a & set@1 b done",
        f"resize, set 1000000 done, {LAGGING} & increment@1 done",
        "zones, set a done, get done b > get done a & set b done",
        f"zones, set 1000000 done, {LAGGING} & increment done",
        "lost zone, set 1000000 done, increment failed, increment done 1000001",
    ],
)
def test_a_possible_history_is_accepted(script):
    assert play(script) is None


@pytest.mark.parametrize(
    "keys, is_later, is_pardoned",
    [([b"key"], False, True), ([b"other"], False, False), ([b"key"], True, False)],
)
def test_a_stall_pardons_only_its_own_keys_from_its_start(keys, is_later, is_pardoned):
    history, access = History([b"key"], []), Access(b"key", Action.DELETE, 0, 1)
    history.begin([access])
    history.finish([(access, Outcome.FAILED)])
    history.pardon(keys, history.now() if is_later else 0)
    assert (history.take_complaint() is None) == is_pardoned


def test_a_witness_reports_only_a_stall_that_is_long_beside_the_timeout(rig):
    server, history, stop = rig.memcached(), History([], []), threading.Event()
    server.freeze()
    witness = Witness(Node(server), history, stop)
    try:
        wait_until(lambda: witness.first_stall(0, timeout=0.6) is not None, "the stall")
        assert witness.first_stall(0, timeout=600) is None
    finally:
        stop.set()
