"""A kill loses the journals at the moment that they alone keep an old copy from being read."""

import signal
from pathlib import Path

import pytest
from harness import Proxy, Relay, Rig, pool
from harness.resize import numbered, resize
from harness.zones import command, settle

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

ITEMS = numbered(50)
KEYS = list(ITEMS)
# The earlier owner is not read, and is not swept yet.
CLOSED = {"handover": "off", "sweep_after": "10m"}


def leave_old_copies(rig: Rig, folder: Path) -> tuple[Proxy, Relay, Relay]:
    """Every key is deleted at its new owner. No delete reaches the old one, until `release`."""
    old, new = (rig.relay(server) for server in rig.servers(2))
    proxy = rig.proxy([old], state_dir=str(folder), control=rig.address("unix"))
    proxy.store(ITEMS)
    settle(proxy)
    resize(proxy, [new], **CLOSED)
    new.wait_until_identified(proxy)
    old.hold()
    # The last reload, or a probe's reply, must not be acted on after the deletes. That would start
    # a replay, which the next change would wait for.
    assert command(proxy, "status").stdout
    assert proxy.exchange(b"".join(b"delete %s\r\n" % key for key in KEYS)) == b"NOT_FOUND\r\n" * 50
    return proxy, old, new


def kill(proxy: Proxy, old: Relay) -> None:
    proxy.end(signal.SIGKILL)
    old.cut()
    old.release()
    assert old.server.fetch(KEYS) == ITEMS


@pytest.mark.parametrize("between", [None, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("change", ["undo", "reopen"])
def test_a_change_after_a_kill_revives_no_copy_that_was_given_up(
    rig: Rig, tmp_path: Path, change: str, between: int | None
) -> None:
    proxy, old, new = leave_old_copies(rig, tmp_path / "state")
    kill(proxy, old)
    proxy.start()
    if between:
        proxy.end(between)
        proxy.start()

    resize(proxy, [old if change == "undo" else new])

    assert proxy.fetch(KEYS) == {}


@pytest.mark.parametrize("change", ["undo", "reopen"])
def test_an_edit_after_a_kill_revives_no_copy_that_was_given_up(
    rig: Rig, tmp_path: Path, change: str
) -> None:
    proxy, old, new = leave_old_copies(rig, tmp_path / "state")
    kill(proxy, old)

    proxy.start(pools={"main": pool([old if change == "undo" else new])})

    assert proxy.fetch(KEYS) == {}


def test_a_kill_in_a_closed_handover_costs_no_key_that_stays(rig: Rig, tmp_path: Path) -> None:
    servers = rig.servers(2)
    proxy = rig.proxy(servers[:1], state_dir=str(tmp_path / "state"), control=rig.address("unix"))
    proxy.store(ITEMS)
    settle(proxy)
    resize(proxy, servers, **CLOSED)
    staying = proxy.fetch(KEYS)
    proxy.end(signal.SIGKILL)

    proxy.start()

    assert staying and proxy.fetch(KEYS) == staying


@pytest.mark.parametrize("change", ["undo", "reopen"])
def test_a_kill_after_a_change_revives_no_copy_that_was_given_up(
    rig: Rig, tmp_path: Path, change: str
) -> None:
    proxy, old, new = leave_old_copies(rig, tmp_path / "state")
    resize(proxy, [old if change == "undo" else new])
    # It waits for the last change's record.
    proxy.reload()
    kill(proxy, old)

    proxy.start()

    assert proxy.fetch(KEYS) == {}
