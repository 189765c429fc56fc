"""With `state_dir`, a process goes on where the last one stopped or was killed."""

import signal

import pytest
from harness import pool, wait_until, wait_until_steady
from harness.outage import ITEMS, KEYS, Outage
from harness.resize import COMPLETE, SWEEPING, holders, resize
from harness.zones import held, problems, settle, start

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

EACH_END = pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


def warm(rig, folder, servers, **settings):
    config = {"state_dir": str(folder), "control": rig.address("unix")}
    proxy = rig.proxy(servers, settings=settings, **config)
    proxy.store(ITEMS)
    settle(proxy)
    return proxy


# Outages


@EACH_END
@pytest.mark.parametrize("failover", ["next", "none"])
def test_nothing_stale_comes_back_from_a_server_that_returns_meanwhile(rig, folder, end, failover):
    outage = Outage(rig, {"failover": failover}, state_dir=str(folder))
    outage.link.refuse()
    outage.proxy.wait_for_log("is out")
    outage.proxy.reload()
    outage.proxy.exchange(b"".join(b"delete %s\r\n" % key for key in outage.lost[::2]))
    outage.truth = {key: ITEMS[key] for key in KEYS if key not in outage.lost[::2]}
    outage.proxy.end(end)
    outage.link.listen()

    outage.proxy.start()

    assert outage.stale() == {}
    settle(outage.proxy)
    assert outage.stale() == {}
    assert outage.missing() == (set(outage.lost[1::2]) if end == signal.SIGKILL else set())


@EACH_END
def test_a_server_that_is_out_stays_out_and_its_stand_ins_are_cleaned(rig, folder, end):
    outage = Outage(rig, state_dir=str(folder))
    outage.begin()
    outage.proxy.end(end)

    outage.proxy.start()

    assert f"{outage.link.address} is out" in problems(outage.proxy)
    assert outage.stale() == {}
    outage.end()
    settle(outage.proxy)
    assert outage.stale() == {}
    assert held(outage.others, outage.lost) == {}
    assert outage.missing() <= set(outage.lost)


def test_a_stop_keeps_what_stand_ins_were_given(rig, folder):
    outage = Outage(rig, state_dir=str(folder))
    outage.begin()
    outage.proxy.end()
    outage.proxy.start()
    assert outage.proxy.fetch(outage.lost[1::3]) == dict.fromkeys(outage.lost[1::3], b"new")


def test_a_journal_that_has_overflowed_is_kept(rig, folder):
    outage = Outage(rig, state_dir=str(folder), limits={"journal": "1k"})
    outage.begin()
    outage.proxy.end()
    outage.link.listen()

    outage.proxy.start()

    assert outage.stale() == {}
    settle(outage.proxy)
    assert outage.stale() == {} and outage.missing() == set()


@EACH_END
def test_a_flush_that_a_server_missed_is_kept(rig, folder, end):
    outage = Outage(rig, state_dir=str(folder))
    outage.begin()
    outage.proxy.exchange(b"flush_all\r\n")
    outage.proxy.end(end)
    outage.link.listen()

    outage.proxy.start()

    settle(outage.proxy)
    assert outage.proxy.fetch(KEYS) == {}


def test_a_write_that_the_stop_cut_short_does_not_leave_the_old_value(rig, folder):
    outage = Outage(rig, state_dir=str(folder))
    key = outage.lost[0]
    client = outage.proxy.connect()
    outage.link.stop_at(b"delete " + key, lambda: client.send(b"delete %s\r\n" % key))
    outage.proxy.process.terminate()
    outage.proxy.wait_for_log("stopping")
    outage.proxy.end()
    outage.link.cut()
    outage.link.release()

    outage.proxy.start()

    assert outage.proxy.fetch([key]) == {}


@EACH_END
def test_a_zone_that_missed_writes_catches_up_after_a_restart(rig, folder, end):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]}, zone="a", state_dir=str(folder))
    proxy.store(dict.fromkeys([*KEYS, b"deleted"], b"old"))
    a.refuse()
    proxy.wait_for_log("is out")
    proxy.reload()
    proxy.store(ITEMS)
    proxy.exchange(b"delete deleted\r\n")
    proxy.end(end)
    a.listen()

    proxy.start()

    assert proxy.fetch([*KEYS, b"deleted"]) == ITEMS
    settle(proxy)
    assert a.server.fetch([*KEYS, b"deleted"]) == ITEMS


@EACH_END
def test_replacing_the_lost_server_in_between_costs_the_others_no_key(rig, folder, end):
    outage = Outage(rig, state_dir=str(folder))
    outage.begin()
    wait_until_steady(lambda: (folder / "unfinished.state").stat().st_mtime_ns, "the record")
    outage.proxy.end(end)

    outage.proxy.start(pools={"main": pool([rig.memcached(), *outage.others])})

    assert outage.stale() == {}
    assert outage.missing() <= set(outage.lost)


# Handovers


@EACH_END
@pytest.mark.parametrize("count", [2, 4], ids=["shrink", "grow"])
def test_a_handover_goes_on(rig, folder, end, count):
    servers = rig.servers(4)
    proxy = warm(rig, folder, servers[:3])
    resize(proxy, servers[:count])
    deleted = KEYS[::3]
    proxy.exchange(b"".join(b"delete %s\r\n" % key for key in deleted[::2]))
    proxy.end(end)

    assert "handovers 1" in proxy.start()

    proxy.exchange(b"".join(b"delete %s\r\n" % key for key in deleted[1::2]))
    left = {key: ITEMS[key] for key in KEYS if key not in deleted}
    assert proxy.fetch(KEYS[:150]) == {key: left[key] for key in KEYS[:150] if key in left}
    resize(proxy, servers[:count], **SWEEPING)
    settle(proxy)
    assert holders(servers, KEYS) == proxy.locate(list(left))
    assert proxy.fetch(KEYS) == left


@EACH_END
def test_an_edit_between_two_processes_is_a_handover(rig, folder, end):
    servers = rig.servers(4)
    proxy = warm(rig, folder, servers[:3])
    proxy.end(end)

    proxy.start(pools={"main": pool(servers[1:], **SWEEPING)})

    assert proxy.fetch(KEYS) == ITEMS
    proxy.wait_for_log(COMPLETE)
    servers[0].kill()
    assert proxy.fetch(KEYS) == ITEMS


@EACH_END
def test_a_rollout_keeps_its_phase(rig, folder, end):
    old, new = rig.servers(2)
    proxy = warm(rig, folder, [old], rollout="10m")
    resize(proxy, [new], rollout="10m")
    proxy.end(end)

    proxy.start()

    assert proxy.fetch(KEYS) == old.fetch(KEYS) == ITEMS
    assert new.keys() == set()


@EACH_END
def test_a_server_that_joins_between_two_processes_brings_nothing_old(rig, folder, end):
    servers = rig.servers(3)
    proxy = warm(rig, folder, servers[:2])
    servers[2].store({key + b"-gone": b"old" for key in KEYS})
    proxy.end(end)

    proxy.start(pools={"main": pool(servers)})

    assert proxy.fetch([key + b"-gone" for key in KEYS]) == {}
    assert proxy.fetch(KEYS) == ITEMS


@EACH_END
def test_undoing_a_change_without_handover_brings_no_deleted_key_back(rig, folder, end):
    servers, settings = rig.servers(3), {"handover": "off", "sweep_after": "1h"}
    proxy = warm(rig, folder, servers[:2], **settings)
    resize(proxy, servers, **settings)
    proxy.exchange(b"".join(b"delete %s\r\n" % key for key in KEYS))
    proxy.end(end)
    proxy.start()

    resize(proxy, servers[:2], **settings)

    assert proxy.fetch(KEYS) == {}


def test_an_earlier_owner_that_has_changed_hands_is_left_alone(rig, folder):
    old, new = rig.servers(2)
    proxy = warm(rig, folder, [old])
    resize(proxy, [new])
    proxy.end()
    old.restart()
    theirs = dict.fromkeys(KEYS, b"another site's")
    old.store(theirs)

    proxy.start(pools={"main": pool([new], **SWEEPING)})

    assert proxy.fetch(KEYS) == {}
    settle(proxy)
    assert old.fetch(KEYS) == theirs


@EACH_END
def test_a_server_that_has_left_dns_between_two_processes_hands_its_keys_over(rig, folder, end):
    port = rig.ports.take()
    hosts = ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
    for host in hosts:
        rig.memcached(f"{host}:{port}")
    dns = rig.dns({"cache.test": hosts})
    config = {"resolver": dns.address, "state_dir": str(folder), "control": rig.address("unix")}
    proxy = rig.proxy([{"discover": f"cache.test:{port}"}], **config)
    proxy.store(ITEMS)
    settle(proxy)
    proxy.end(end)
    dns.publish({"cache.test": hosts[:2]})

    proxy.start()

    assert proxy.fetch(KEYS) == ITEMS


# A healthy pool


@EACH_END
def test_a_restart_of_a_healthy_pool_costs_nothing(rig, folder, end):
    proxy = warm(rig, folder, rig.servers(3))
    proxy.end(end)
    assert "purg" not in proxy.start().replace("servers to purge 0", "")
    assert proxy.fetch(KEYS) == ITEMS
    assert not (folder / "unfinished.state").exists()


def test_a_kill_after_an_outage_has_been_mended_purges_nothing(rig, folder):
    outage = Outage(rig, state_dir=str(folder))
    outage.begin()
    outage.end()
    settle(outage.proxy)
    wait_until(lambda: not (folder / "unfinished.state").exists(), "the state to be settled")
    outage.proxy.end(signal.SIGKILL)

    outage.proxy.start()

    assert outage.stale() == {} and outage.missing() == set()
