"""The folder of `state_dir`: files that cannot be trusted, and disks that fail."""

import ctypes
import json
import os
import shutil
import signal
import stat
import time
from pathlib import Path

import pytest
from harness import SANITIZER, pool, wait_until, wait_until_steady
from harness.admin import Metrics
from harness.outage import ITEMS, KEYS, Outage
from harness.resize import SWEEPING, resize
from harness.zones import command, problems, settle

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

SAMPLES = Path(__file__).parent / "states"
HOUR = 3600 * 10**6
XXH3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
XXH3.restype, XXH3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


def read_state(path):
    return json.loads(path.read_bytes().partition(b"\n")[2])


def write_state(path, document, version=1):
    """As docs/state.md describes it."""
    body = json.dumps(document).encode()
    path.write_bytes(b"mcring-state %d %016x\n%s" % (version, XXH3(body, len(body)), body))


def make_old(path):
    state = read_state(path)
    write_state(path, state | {"written_at": state["written_at"] - 2 * HOUR})


def delete_all(proxy):
    proxy.exchange(b"".join(b"delete %s\r\n" % key for key in KEYS))


class Disk:
    """See faulty_disk.c."""

    def __init__(self, rig):
        if SANITIZER:
            pytest.skip("a sanitizer has to be the first library")
        self._order = rig.directory / "fault"
        library = rig.binary.parents[1] / "tests" / "faulty_disk.so"
        self.wrapper = ["env", f"LD_PRELOAD={library}", f"FAULTY_DISK={self._order}"]

    def become(self, fault):
        draft = self._order.with_suffix(".new")
        draft.write_text(str(fault))
        draft.replace(self._order)


def stopped_in_an_outage(rig, folder):
    outage = Outage(rig, state_dir=str(folder))
    outage.begin()
    outage.proxy.end()
    outage.link.listen()
    return outage, folder / "unfinished.state"


# The folder


def test_the_folder_and_its_files_are_private(rig, folder):
    stopped_in_an_outage(rig, folder)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]}
    assert modes == {"state": 0o700, "unfinished.state": 0o600}


def test_nothing_is_written_while_all_is_healthy(rig, folder):
    proxy = rig.proxy(rig.servers(2), state_dir=str(folder), control=rig.address("unix"))
    settle(proxy)
    path = folder / "settled.state"
    wait_until_steady(lambda: path.exists() and path.stat().st_mtime_ns, "the first state")
    before = path.stat()
    for _ in range(3):
        proxy.store(ITEMS)
        settle(proxy)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_two_processes_cannot_share_a_folder(rig, folder):
    servers = rig.servers(1)
    first = rig.proxy(servers, state_dir=str(folder))

    second = rig.launch({"pools": {"main": pool(servers)}, "state_dir": str(folder)})

    assert second.wait() == 1
    assert f"another process has the state_dir {folder}" in second.log()[-1]
    assert command(first, "check").returncode == 0


@pytest.mark.parametrize("setting, is_used", [({}, True), ({"state_dir": "off"}, False)])
def test_systemds_folder_is_the_default(rig, folder, setting, is_used):
    rig.proxy(rig.servers(1), wrapper=["env", f"STATE_DIRECTORY={folder}"], **setting).end()
    assert (folder / "settled.state").exists() == is_used


def test_a_reload_says_that_it_cannot_change_the_folder(rig, folder):
    assert "`state_dir` takes a restart" in rig.cluster(1).proxy.reload(state_dir=str(folder))


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.state")), ids=lambda path: path.name)
def test_the_state_of_each_release_is_read(rig, folder, sample):
    """Server c had been removed. Then a went out, key:0 was deleted, and key:15 was replaced."""
    head, _, body = sample.read_bytes().partition(b"\n")
    assert head.split()[2] == b"%016x" % XXH3(body, len(body))
    a, b, c = servers = rig.servers(3)
    a.store(dict.fromkeys([b"key:0", b"key:15", b"key:19"], b"old"))
    b.store({b"key:15": b"new"})
    c.store({b"key:10": b"moving"})
    for port, server in enumerate(servers, 11301):
        body = body.replace(b"%%3A%d" % port, b"%%3A%d" % server.port)
    state = json.loads(body) | {"written_at": time.time_ns() // 1000}
    for server in state["snapshot"]["servers"]:
        server["process"] = 0
    folder.mkdir()
    write_state(folder / "unfinished.state", state, version=int(head.split()[1]))

    named = [{"address": a.address, "name": "a"}, {"address": b.address, "name": "b"}]
    proxy = rig.proxy(named, state_dir=str(folder))

    proxy.wait_for_log(f"{a.address} is back")
    proxy.reload()
    keys = [b"key:0", b"key:15", b"key:19", b"key:10"]
    assert proxy.fetch(keys) == {b"key:19": b"old", b"key:10": b"moving"}
    wait_until(lambda: not b.fetch([b"key:15"]), "the stand-in's copy to be deleted")


def test_an_outage_keeps_its_start_through_a_restart(rig, folder):
    proxy = rig.proxy([rig.address()], state_dir=str(folder), control=rig.address("unix"))
    proxy.wait_for_log("is out")
    proxy.reload()
    proxy.end()
    path = folder / "unfinished.state"
    state = read_state(path)
    write_state(path, state | {"written_at": state["written_at"] - HOUR // 2})

    proxy.start()

    (server,) = json.loads(command(proxy, "status", "--json").stdout)["pools"]["main"]["servers"]
    assert 1800 <= server["out_seconds"] < 3600


# Files that cannot be used


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


def flip_a_bit(path):
    text = bytearray(path.read_bytes())
    text[len(text) // 2] ^= 1
    path.write_bytes(text)


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (cut_short, "damaged"),
        (flip_a_bit, "damaged"),
        (lambda path: path.write_bytes(b"pools:\n"), "not a state"),
        (lambda path: write_state(path, read_state(path), version=2), "newer release"),
        (lambda path: write_state(path, read_state(path) | {"snapshot": []}), "damaged"),
    ],
    ids=["cut", "flipped", "foreign", "newer", "senseless"],
)
def test_a_state_with_stale_keys_that_cannot_be_read_has_every_server_purged(
    rig, folder, spoil, cause
):
    outage, path = stopped_in_an_outage(rig, folder)
    spoil(path)
    spoilt = path.read_bytes()

    logged = outage.proxy.start()

    assert f"cannot use {path}: " in logged and cause in logged
    assert outage.stale() == {}
    settle(outage.proxy)
    assert outage.stale() == {}
    assert (folder / "unusable.state").read_bytes() == spoilt
    outage.proxy.store(ITEMS)
    assert outage.proxy.fetch(KEYS) == ITEMS


def test_a_damaged_state_of_a_healthy_pool_costs_no_key(rig, folder):
    proxy = rig.proxy(rig.servers(2), state_dir=str(folder))
    proxy.store(ITEMS)
    proxy.end()
    flip_a_bit(folder / "settled.state")
    assert "starting without it" in proxy.start()
    assert proxy.fetch(KEYS) == ITEMS


def test_the_state_of_another_proxy_takes_nothing_from_its_servers(rig, folder):
    theirs, ours = rig.servers(2)
    other = rig.proxy([theirs], state_dir=str(folder))
    other.store(ITEMS)
    other.end()

    proxy = rig.proxy([ours], settings=SWEEPING, state_dir=str(folder))

    proxy.wait_for_log("it is of a proxy with other servers")
    assert proxy.fetch(KEYS) == {}
    assert theirs.fetch(KEYS) == ITEMS


def test_an_old_state_hands_nothing_over(rig, folder):
    kept, removed = rig.servers(2)
    proxy = rig.proxy([kept, removed], state_dir=str(folder), control=rig.address("unix"))
    proxy.store(ITEMS)
    there = removed.fetch(KEYS)
    resize(proxy, [kept])
    proxy.end()
    path = folder / "unfinished.state"
    make_old(path)

    assert "may have changed hands" in proxy.start(pools={"main": pool([kept], **SWEEPING)})

    assert proxy.fetch(list(there)) == {}
    settle(proxy)
    assert removed.fetch(KEYS) == there


def test_an_old_state_still_keeps_stale_keys_from_being_read(rig, folder):
    outage, path = stopped_in_an_outage(rig, folder)
    make_old(path)
    outage.proxy.start()
    assert outage.stale() == {}


def test_an_old_state_deletes_nothing_on_a_server_that_has_restarted(rig, folder):
    outage, path = stopped_in_an_outage(rig, folder)
    make_old(path)
    outage.link.server.restart()
    theirs = dict.fromkeys(outage.lost, b"written since")
    outage.link.server.store(theirs)
    outage.proxy.start()
    settle(outage.proxy)
    assert outage.proxy.fetch(outage.lost) == theirs


def test_an_old_handover_leaves_no_copy_that_could_come_back(rig, folder):
    servers = rig.servers(3)
    proxy = rig.proxy(servers[:2], state_dir=str(folder), control=rig.address("unix"))
    proxy.store(ITEMS)
    resize(proxy, servers)
    proxy.end()
    make_old(folder / "unfinished.state")
    proxy.start()
    delete_all(proxy)
    settle(proxy)

    resize(proxy, servers[:2])

    assert proxy.fetch(KEYS) == {}


def test_a_server_that_joins_after_a_kill_at_an_unknown_time_brings_nothing_old(rig, folder):
    servers = rig.servers(3)
    proxy = rig.proxy(servers[:2], state_dir=str(folder), control=rig.address("unix"))
    settle(proxy)
    wait_until((folder / "settled.state").exists, "the state")
    proxy.end(signal.SIGKILL)
    servers[2].store(ITEMS)
    make_old(folder / "settled.state")
    proxy.config["pools"] = {"main": pool(servers)}
    proxy.write()
    os.utime(proxy.path, (0, 0))

    proxy.start()

    assert proxy.fetch(KEYS) == {}


@pytest.mark.parametrize("spoil", [make_old, cut_short])
def test_a_server_whose_name_resolves_late_serves_nothing_stale(rig, folder, spoil):
    link = rig.relay(rig.memcached())
    host, port = link.address.split(":")
    dns = rig.dns({"cache.test": [host]})
    config = {"resolver": dns.address, "state_dir": str(folder), "control": rig.address("unix")}
    proxy = rig.proxy([f"cache.test:{port}"], **config)
    proxy.store(ITEMS)
    link.refuse()
    proxy.wait_for_log("is out")
    proxy.reload()
    delete_all(proxy)
    proxy.end()
    link.listen()
    spoil(folder / "unfinished.state")
    dns.publish({})

    proxy.start()
    dns.publish({"cache.test": [host]})

    settle(proxy)
    assert proxy.fetch(KEYS) == {}


# Disks that fail


def test_an_outage_that_a_full_disk_cannot_record_is_not_taken_for_health(rig, folder):
    disk = Disk(rig)
    outage = Outage(rig, state_dir=str(folder), wrapper=disk.wrapper)
    wait_until((folder / "settled.state").exists, "the state")
    disk.become("full")
    outage.begin()
    outage.proxy.end()
    outage.link.listen()
    assert "had no room" in outage.proxy.start()
    assert outage.stale() == {}


def test_a_folder_that_is_there_but_cannot_be_read_prevents_a_start(rig, folder):
    folder.touch()
    proxy = rig.launch({"pools": {"main": pool(rig.servers(1))}, "state_dir": str(folder)})
    assert proxy.wait() == 1
    assert f"cannot read the state_dir {folder}" in proxy.log()[-1]


def test_a_folder_that_is_removed_is_made_again(rig, folder):
    proxy = rig.proxy(rig.servers(1), state_dir=str(folder), control=rig.address("unix"))
    settle(proxy)
    wait_until_steady(lambda: os.listdir(folder), "the state")
    shutil.rmtree(folder)
    wait_until(lambda: proxy.reload() and (folder / "settled.state").exists(), "a new state")


@pytest.mark.parametrize(
    "fault, cause",
    [("full", "No space left"), ("read-only", "Read-only"), ("slow", "the disk is too slow")],
)
def test_a_failing_disk_stalls_no_client_and_is_reported_until_it_works(rig, folder, fault, cause):
    disk, admin = Disk(rig), rig.address()
    outage = Outage(rig, state_dir=str(folder), admin=admin, wrapper=disk.wrapper)
    disk.become(fault)

    outage.begin()

    outage.proxy.wait_for_log(f"cannot write the state in {folder}: {cause}")
    assert cause in problems(outage.proxy)
    assert Metrics(admin).total("state_write_successful") == 0
    assert outage.stale() == {}
    disk.become("")
    outage.proxy.reload()
    outage.proxy.wait_for_log("is written again")
    assert Metrics(admin).total("state_write_successful") == 1
    outage.proxy.end(signal.SIGKILL)
    outage.link.listen()
    outage.proxy.start()
    assert outage.stale() == {}


def test_a_folder_that_cannot_be_made_does_not_keep_the_proxy_from_serving(rig, tmp_path):
    proxy = rig.proxy(rig.servers(1), state_dir=str(tmp_path / "missing" / "state"))
    proxy.wait_for_log("cannot write the state .* No such file")
    proxy.store(ITEMS)
    assert proxy.fetch(KEYS) == ITEMS


def kill_at_each_step(rig, tmp_path, prepare, cause, judge):
    """`cause` makes the proxy write. It is killed before each call in turn, until none is left."""
    for step in range(30):
        disk = Disk(rig)
        disk.become("")
        folder = tmp_path / f"state-{step}"
        scene = prepare(folder, disk.wrapper)
        disk.become(step)
        was_killed = cause(scene, folder)
        assert "cannot use" not in scene.proxy.start()
        judge(scene)
        if not was_killed:
            return step
        scene.proxy.end()
    raise AssertionError("the writes have no end")


def test_a_kill_at_any_step_of_the_last_write_leaves_a_safe_state(rig, tmp_path):
    def prepare(folder, wrapper):
        outage = Outage(rig, state_dir=str(folder), wrapper=wrapper)
        outage.begin()
        return outage

    def stop(outage, _):
        outage.proxy.process.terminate()
        status = outage.proxy.wait()
        outage.link.listen()
        return status != 0

    def judge(outage):
        assert outage.stale() == {}

    assert kill_at_each_step(rig, tmp_path, prepare, stop, judge) >= 7


def test_a_kill_at_any_step_of_recording_a_change_costs_no_key(rig, tmp_path):
    servers = rig.servers(3)

    class Scene:
        def __init__(self, folder, wrapper):
            for server in servers:
                server.exchange(b"flush_all\r\n")
            config = {"state_dir": str(folder), "control": rig.address("unix")}
            self.proxy = rig.proxy(servers, wrapper, **config)
            self.proxy.store(ITEMS)
            settle(self.proxy)

    def shrink(scene, folder):
        proxy = scene.proxy
        proxy.config["pools"] = {"main": pool(servers[:2])}
        proxy.write()
        proxy.process.send_signal(signal.SIGHUP)

        def is_over():
            is_recorded = os.listdir(folder) == ["unfinished.state"]
            return proxy.process.poll() is not None or is_recorded

        wait_until(is_over, "the change to be recorded")
        was_killed = proxy.process.poll() is not None
        proxy.end(signal.SIGKILL)
        return was_killed

    def judge(scene):
        assert scene.proxy.fetch(KEYS) == ITEMS

    assert kill_at_each_step(rig, tmp_path, Scene, shrink, judge) >= 1
