"""`previous`: a proxy that starts into a change hands over from where the keys were."""

import subprocess
from datetime import datetime, timedelta, timezone

import pylibmc
import pytest

from harness import PATIENCE, memcached_has, pool, wait_until
from harness.admin import Metrics

ITEMS = {b"user:%d" % n: b"value %d" % n for n in range(600)}
KEYS = list(ITEMS)
MODULA = "libmemcached-modula"
LATER = "2099-01-01T00:00:00Z"
COMPLETE = "the handover is complete"


def from_now(seconds, zone=timezone.utc):
    return (datetime.now(zone) + timedelta(seconds=seconds)).isoformat()


def handing(servers, previous, **settings):
    return pool(servers, **settings, previous={"until": LATER, **previous})


def start(rig, servers, previous, **settings):
    return rig.proxy(pools={"main": handing(servers, previous, **settings)})


def fill(servers):
    """As an application with no proxy does, by hash % n."""
    client = pylibmc.Client([server.address for server in servers])
    assert client.set_multi(ITEMS) == []
    client.disconnect_all()


def holders(servers):
    found = [(key, server.address) for server in servers for key in server.fetch(KEYS)]
    assert len(found) == len(dict(found)), "a key has two copies"
    return dict(found)


@pytest.mark.threaded
def test_pylibmcs_modulo_moves_to_the_ring_with_every_key_a_hit(rig):
    servers = rig.servers(3)
    fill(servers)
    assert len(rig.proxy(servers).fetch(KEYS)) < len(KEYS) / 2
    proxy = rig.proxy(pools={"main": handing(servers, {"placement": MODULA})}, threads=2)
    assert proxy.wait_for_log("ready: ").endswith("; keys are handed over for up to 10m")
    client = pylibmc.Client([proxy.address])
    assert client.get_multi(KEYS) == ITEMS
    client.disconnect_all()
    if memcached_has("move"):
        assert holders(servers) == proxy.locate(KEYS)


@pytest.mark.needs("dump")
def test_the_sweep_empties_a_previous_server_with_no_rollout(rig):
    gone, *servers = rig.servers(3)
    fill([gone, servers[0]])
    previous = {"placement": MODULA, "servers": [gone.address, servers[0].address]}
    proxy = start(rig, servers, previous, sweep_after="0s", rollout="1h")
    proxy.wait_for_log(COMPLETE)
    proxy.wait_for_log(f"server {gone.address} can be switched off: it holds no more keys")
    assert holders([gone, *servers]) == proxy.locate(KEYS)


def test_the_placement_defaults_to_the_pools_own_and_a_delete_holds_across_a_restart(rig):
    servers = rig.servers(3)
    fill(servers[:2])
    previous = {"servers": [server.address for server in servers[:2]]}
    deletes = b"".join(b"delete %s\r\n" % key for key in KEYS[:100])
    first = start(rig, servers, previous, placement=MODULA)
    assert first.exchange(deletes) == b"DELETED\r\n" * 100
    first.process.terminate()
    assert first.wait() == 0
    second = start(rig, servers, previous, placement=MODULA)
    assert second.fetch(KEYS) == {key: ITEMS[key] for key in KEYS[100:]}


def test_each_pool_stops_looking_at_its_own_until(rig):
    brief, lasting, new = rig.servers(3)
    brief.store({b"a": b"1"})
    lasting.store({b"s:a": b"2"})
    pools = {
        "main": handing([new], {"servers": [brief.address], "until": from_now(3)}),
        "sessions": handing([new], {"servers": [lasting.address]}),
    }
    proxy = rig.proxy(pools=pools, routes=[{"prefix": "s:", "pool": "sessions"}])
    # The handover lasts until the other pool is ready too, so only a request shows the end.
    brief.store({b"probe%d" % n: b"x" for n in range(5000)})
    probes = (b"probe%d" % n for n in range(5000))
    wait_until(lambda: not proxy.fetch([next(probes)]), "`until`")
    assert proxy.fetch([b"a", b"s:a"]) == {b"s:a": b"2"}


def test_a_block_whose_time_has_passed_does_nothing_and_says_so(rig):
    old, new = rig.servers(2)
    old.store(ITEMS)
    proxy = start(rig, [new], {"servers": [old.address], "until": from_now(-1)}, sweep_after="0s")
    proxy.wait_for_log("'previous' does nothing, as '.*' has passed")
    assert "handed over" not in proxy.wait_for_log("ready: ")
    assert proxy.fetch(KEYS) == {}
    assert old.fetch(KEYS) == ITEMS


def test_previous_names_are_resolved_and_one_that_is_not_is_named(rig):
    known, lost, new = rig.servers(3)
    fill([known, lost])
    expected = known.fetch(KEYS)
    previous = {"placement": MODULA, "servers": [f"a.test:{known.port}", f"b.test:{lost.port}"]}
    dns = rig.dns({"a.test": ["127.0.0.1"]})
    proxy = rig.proxy(pools={"main": handing([new], previous)}, resolver=dns.address)
    proxy.wait_for_log(f"pool main: the previous server b.test:{lost.port} has no address")
    proxy.reload()
    assert proxy.fetch(KEYS) == expected


def test_the_servers_default_to_those_that_are_discovered(rig):
    first = rig.memcached()
    servers = [first, rig.memcached(f"127.0.0.2:{first.port}")]
    fill(servers)
    dns = rig.dns({"pool.test": ["127.0.0.1", "127.0.0.2"]})
    main = handing([{"discover": f"pool.test:{first.port}"}], {"placement": MODULA})
    assert rig.proxy(pools={"main": main}, resolver=dns.address).fetch(KEYS) == ITEMS


def test_a_reload_warns_of_a_new_or_changed_block_and_applies_none(rig):
    old, other, new = rig.servers(3)
    old.store(ITEMS)
    other.store({b"other": b"x"})
    warning = "pool main: a change of `previous` takes a restart"
    proxy = start(rig, [new], {"servers": [old.address]})
    assert warning not in proxy.reload()
    assert warning in proxy.reload(pools={"main": handing([new], {"servers": [other.address]})})
    assert warning not in proxy.reload_servers([new])
    assert proxy.fetch([*KEYS, b"other"]) == ITEMS

    plain = rig.proxy([new])
    assert warning in plain.reload(pools={"main": handing([new], {"servers": [other.address]})})
    assert plain.fetch([b"other"]) == {}


@pytest.fixture
def check(binary, tmp_path):
    def check(block):
        text = f"pools:\n  main:\n    servers: a.example\n    previous: {block}\n"
        (tmp_path / "f").write_text(text)
        command = [binary, "check", "-c", "f"]
        result = subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, timeout=PATIENCE
        )
        return result.returncode, result.stderr

    return check


@pytest.mark.parametrize("hours", [-11, 0, 5.5])
def test_until_is_read_in_its_zone(check, hours):
    zone = timezone(timedelta(hours=hours))
    assert check(f"{{placement: dalli, until: '{from_now(600, zone)}'}}") == (0, "")
    status, said = check(f"{{placement: dalli, until: '{from_now(-600, zone)}'}}")
    assert status == 0 and "has passed; remove the block" in said


@pytest.mark.parametrize(
    "until",
    [LATER, "2096-02-29t23:59:60z", "2099-01-01 00:00:00.25 +01:00", f'"{LATER}"']
    + ["2099-01-01T00:00:00+0100", "2099-01-01 00:00:00-05"],
)
def test_until_may_be_written_in_any_usual_way(check, until):
    assert check(f"\n      Placement: dalli\n      until: {until}") == (0, "")


@pytest.mark.parametrize(
    "until, problem",
    [
        ("2099-01-15", "has no time of day"),
        ("2099-01-15T18:00:00", "does not end in a time zone"),
        ("2099-01-15T18:00:00 CET", "does not end in a time zone"),
        ("2099-01-15T18:00:00+25:00", "does not end in a time zone"),
        ("2099-01-15T18:00:00+01:60", "does not end in a time zone"),
        ("2099-01-15T18:00:00+1", "does not end in a time zone"),
        ("2099-01-15T18:00Z", "is not a date and a time to the second"),
        ("10m", "is not a date"),
        ("4102444800", "is not a date"),
        ("2099-02-29T18:00:00Z", "names a day that does not exist"),
        ("2099-13-01T18:00:00Z", "names a day that does not exist"),
        ("2099-01-15T24:00:00Z", "names a time that does not exist"),
        ("2099-01-15T23:60:00Z", "names a time that does not exist"),
    ],
)
def test_a_bad_until_is_refused_with_its_cause(check, until, problem):
    status, said = check(f"{{placement: dalli, until: '{until}'}}")
    assert status == 1 and said.count("\n") == 1
    assert f"f:4:41: '{until}' {problem}" in said and "as in 2027-01-15T18:00:00Z" in said


@pytest.mark.parametrize(
    "block, status, message",
    [
        ("{placement: dalli}", 1, "'previous' has no until; add until: "),
        ("", 1, "'previous' has no until"),
        ("dalli", 1, "'previous' must be a mapping"),
        ("{until: U, placement: dali}", 1, "did you mean 'dalli'"),
        ("{until: U, servers: []}", 1, "there are no previous servers"),
        ("{until: U, servers: [b.example, b.example]}", 1, "repeats"),
        ("{until: U, servers: [localhost]}", 1, "mcring's own listener"),
        ("{until: U, servers: [{discover: b.example}]}", 1, "cannot be discovered"),
        ("{until: U, servers: [{address: b.example, weight: 5000}]}", 1, "the limit is"),
        ("{until: U, placement: dalli}\n    until: U", 1, "it belongs under 'previous'"),
        ("{until: U}", 0, "it is the same as the pool"),
        ("{until: U, placement: dalli}\n    handover: off", 0, "while 'handover' is off"),
    ],
)
def test_a_block_that_cannot_work_is_explained(check, block, status, message):
    returned, said = check(block.replace("U", LATER))
    assert returned == status and message in said and said.count("\n") == 1


def test_a_pool_that_has_discovered_nothing_has_nothing_to_hand_over(rig):
    entry = {"discover": f"cache.test:{rig.ports.take()}"}
    pools = {"main": handing([entry], {"placement": MODULA})}
    proxy = rig.proxy(pools=pools, resolver=rig.dns({}).address)
    proxy.wait_for_log("`previous` does nothing, as discovery has found no servers")


def test_only_the_pool_with_the_block_hands_over(rig):
    old, new, other = rig.servers(3)
    previous = {"servers": [old.address]}
    pools = {"other": pool([other]), "main": handing([new], previous)}
    proxy = rig.proxy(pools=pools, default_pool="main", admin=rig.address())
    phases = Metrics(proxy.config["admin"]).by("handover_phase", "pool", phase="none")
    assert phases == {"other": 1}
