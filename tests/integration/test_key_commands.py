"""`mcring explain` and `mcring keys`."""

import base64
import json
import subprocess

from harness import PATIENCE, PATIENT, SANITIZER, memcached_has, pool, storage, wait_until
from harness.outage import KEYS, Outage
from harness.resize import numbered
from harness.zones import held, start, zoned


def run(proxy, name, *options, answer=""):
    words = [proxy.binary, name, "-c", proxy.path, *options]
    return subprocess.run(words, input=answer, capture_output=True, text=True, timeout=PATIENCE)


def explain(proxy, key, *options):
    result = run(proxy, "explain", "--json", key, *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def copies(document):
    return {row["address"]: (row["role"], row["holds"]) for row in document["servers"]}


def listed(proxy, prefix, *options):
    result = run(proxy, "keys", "--prefix", prefix, *options)
    assert result.returncode == 0, result.stderr
    return result.stdout.encode().split()


def test_a_key_is_explained_by_its_route_and_is_not_touched(rig):
    main, (owner, stranger) = rig.memcached(), rig.servers(2)
    own = rig.address()
    proxy = rig.proxy(
        pools={"main": pool([main]), "keyed": pool([owner, stranger])},
        routes=[{"prefix": "key", "pool": "keyed"}],
        default_pool="main",
        listen=[rig.address(), {"address": own, "pool": "main"}],
        control=rig.address("unix"),
    )
    (key,) = proxy.keys_on(owner)
    proxy.exchange(b"set %s 0 500 1000\r\n%s\r\n" % (key, b"v" * 1000))
    stranger.store({key: b"stray", b"key-stray": b"v"})
    document = explain(proxy, key)
    assert (document["pool"], document["route"], document["readable"]) == ("keyed", "key", True)
    assert copies(document) == {owner.address: ("owner", True), stranger.address: (None, True)}
    first, second = document["servers"]
    assert 1000 <= first["size"] < 1100 and 400 < first["seconds_left"] <= 500
    assert (second["readable"], second["seconds_left"]) == (False, -1)
    assert b"fetch=no" in owner.exchange(b"me %s\r\n" % key)
    screen = run(proxy, "explain", key).stdout
    assert "The route 'key' sends it to pool keyed." in screen and "not read there" in screen

    assert copies(explain(proxy, key, "--pool", "main")) == {main.address: ("owner", False)}
    for words, status, message in [
        (["explain", "other", "--pool", "keyed"], 1, "no listener sends this key"),
        (["explain", "k", "--pool", "none"], 1, "no pool 'none'"),
        (["explain", "a b"], 2, "cannot contain a space"),
        (["keys"], 2, "needs a prefix"),
        (["keys", "--prefix", "k", "--yes"], 2, "goes with --delete"),
    ]:
        result = run(proxy, *words)
        assert result.returncode == status and message in result.stderr


def test_keys_spans_routes_leaves_out_strays_and_asks_before_deleting(rig):
    main, other = rig.servers(2), rig.memcached()
    proxy = rig.proxy(
        pools={"main": pool(main), "other": pool([other])},
        routes=[{"prefix": "user:1", "pool": "other"}],
        default_pool="main",
        control=rig.address("unix"),
    )
    users = numbered(300, prefix=b"user")
    proxy.store(users | {b"use": b"kept"})
    other.store({b"user:stray": b"v"})
    assert listed(proxy, "user:") == sorted(users)
    assert listed(proxy, "user:", "--pool=other") == sorted(k for k in users if b":1" in k)

    for answer in "", "n\n":
        result = run(proxy, "keys", "--prefix=user:", "--delete", answer=answer)
        assert result.returncode == 1 and "Delete 300 keys" in result.stderr
    assert proxy.fetch(list(users)) == users
    result = run(proxy, "keys", "--prefix=user:", "--delete", answer="y\r\n")
    assert (result.returncode, result.stdout) == (0, "Deleted 300 of 300 keys.\n")
    assert proxy.fetch([*users, b"use"]) == {b"use": b"kept"}

    if memcached_has("meta"):
        proxy.exchange(b"ms %s 1 b\r\nv\r\n" % base64.b64encode(b"odd \r\n\x1b"))
        assert listed(proxy, "odd") == [rb"odd\x20\x0d\x0a\x1b"]
        assert "Deleted 1 of 1" in run(proxy, "keys", "--prefix=odd", "--delete", "--yes").stdout


def test_an_outage_is_explained_and_a_delete_outlasts_it(rig):
    outage = Outage(rig)
    proxy, lost = outage.proxy, outage.link.address
    outage.begin()
    replaced = outage.lost[1]
    document = explain(proxy, replaced)
    stand_in = document["destinations"][0]["server"]
    assert copies(document) == {lost: ("owner", None), stand_in: ("stand-in", True)}
    assert document["servers"][0]["stale"] and f"{lost}, which is out" in document["reasons"][1]

    readable = sorted(proxy.fetch(KEYS))
    result = run(proxy, "keys", "--prefix=key", "--delete", "--yes", "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and f"cannot list {lost}: it is out" in result.stderr
    assert [key.encode() for key in report["keys"]] == readable
    assert (report["deleted"], list(report["unlisted"])) == (len(readable), [lost])
    outage.end()
    assert listed(proxy, "key") == sorted(proxy.fetch(KEYS)) == outage.lost[2::3]


def test_a_handover_is_explained_and_listed_without_moving_a_key(rig):
    old, new = rig.servers(2)
    proxy = rig.proxy([old], control=rig.address("unix"))
    items = numbered(50)
    proxy.store(items)
    proxy.reload_servers([new])
    proxy.wait_for_probes()
    document = explain(proxy, "key:1")
    assert copies(document) == {new.address: ("owner", False), old.address: ("earlier owner", True)}
    assert document["readable"] and "a miss is looked for there" in document["reasons"][-1]
    assert listed(proxy, "key:") == sorted(items)
    assert new.fetch(list(items)) == {}
    assert run(proxy, "keys", "--prefix=key:", "--delete", "--yes").returncode == 0
    assert proxy.fetch(list(items)) == {}
    wait_until(lambda: not old.fetch(list(items)), "the earlier owner's copies to go")


def test_the_old_items_of_a_server_that_joins_are_not_listed(rig):
    first, joiner = rig.memcached(), rig.memcached()
    proxy = rig.proxy([first], control=rig.address("unix"))
    proxy.wait_for_probes()
    joiner.store(numbered(50))
    proxy.reload_servers([first, joiner])
    assert listed(proxy, "key:") == []


def test_a_server_that_refuses_to_list_is_named(rig):
    silent, willing = rig.memcached(options=["-X"]), rig.memcached()
    proxy = rig.proxy([silent, willing], control=rig.address("unix"))
    proxy.store(numbered(50))
    result = run(proxy, "keys", "--prefix=key:")
    assert result.returncode == 1 and f"cannot list {silent.address}" in result.stderr
    assert result.stdout.encode().split() == sorted(willing.fetch(list(numbered(50))))


def test_a_reader_that_stalls_costs_bounded_memory_and_loses_no_key(rig):
    server = rig.memcached()
    proxy = rig.proxy([server], settings=PATIENT, control=rig.address("unix"))
    proxy.wait_for_probes()
    keys = {b"%0250d" % n for n in range(45_000)}
    server.exchange(b"".join(storage(key, b"v", tail=b" noreply") for key in keys))
    before, descriptors = proxy.peak_rss(), proxy.descriptors()
    reader = proxy.connect(proxy.config["control"])
    reader.send(b"keys/1 0 \n")
    assert reader.line() == b"listing\n" and reader.line().strip().isdigit()
    wait_until(lambda: proxy.descriptors() <= descriptors + 1, "the first listing to end")
    found = set()
    while (line := reader.line()) != b"listed\n":
        if line != b"\n":
            found.add(reader.read(int(line.split()[1])))
    assert found == keys and reader.line() == b"{}\n"
    assert SANITIZER or proxy.peak_rss() - before < 11 << 20


def check_zones(proxy, servers):
    items = numbered(100)
    proxy.store(items)
    document = explain(proxy, "key:1")
    assert copies(document) == {server.address: ("owner", True) for server in servers}
    assert sorted(entry["zone"] for entry in document["destinations"]) == ["a", "b"]
    assert [entry["leader"] for entry in document["destinations"]] == [True, False]
    assert listed(proxy, "key:") == sorted(items)
    assert "Deleted 100 of 100" in run(proxy, "keys", "--prefix=key:", "--delete", "--yes").stdout
    assert held(servers, list(items)) == {}


def test_a_key_in_two_zones_is_listed_once_and_deleted_in_both(rig):
    a, b = rig.servers(2)
    check_zones(start(rig, {"a": [a], "b": [b]}), [a, b])


def test_a_member_that_does_not_coordinate_explains_lists_and_deletes(rig):
    a, b = rig.servers(2)
    members = rig.members(rig.etcd(), count=2, pools={"main": zoned({"a": [a], "b": [b]})})
    check_zones(members.followers()[0], [a, b])


def test_the_commands_take_a_stripped_prefix_and_need_no_login(rig):
    server = rig.memcached()
    proxy = rig.proxy(
        [server],
        routes=[{"prefix": "/*/wan/", "pool": "main", "strip": True}],
        users={"app": {"password": "secret"}},
        control=rig.address("unix"),
    )
    server.store({b"page:1": b"v", b"user:1": b"v"})
    assert copies(explain(proxy, "/*/wan/page:1")) == {server.address: ("owner", True)}
    assert listed(proxy, "/*/wan/page:") == [b"/*/wan/page:1"]
    listed(proxy, "/*/wan/page:", "--delete", "--yes")
    assert server.keys() == {b"user:1"}
    assert proxy.exchange(b"delete user:1\r\n") == b"CLIENT_ERROR unauthenticated\r\n"


def test_a_stripped_prefix_reaches_other_routes_and_is_not_enough_by_itself(rig):
    proxy = rig.proxy(
        pools={"main": pool([rig.memcached()]), "other": pool([rig.memcached()])},
        routes=[
            {"prefix": "/*/wan/", "pool": "main", "strip": True},
            {"prefix": "user:", "pool": "other"},
        ],
        default_pool="main",
        control=rig.address("unix"),
    )
    proxy.store({b"/*/wan/user:1": b"v"})
    assert listed(proxy, "/*/wan/us") == [b"/*/wan/user:1"]
    for words in ["explain", "/*/wan/"], ["keys", "--prefix", "/*/wan/", "--delete", "--yes"]:
        result = run(proxy, *words)
        assert result.returncode == 1 and "only a prefix that mcring strips" in result.stderr


def test_nothing_is_deleted_if_the_routes_change_during_the_question(rig):
    first, second = rig.servers(2)
    pools = {"a": pool([first], handover="off"), "b": pool([second], handover="off")}
    proxy = rig.proxy(pools=pools, default_pool="a", control=rig.address("unix"))
    for server in first, second:
        server.store({b"k1": b"v"})
    words = [proxy.binary, "keys", "-c", proxy.path, "--prefix", "k", "--delete"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, text=True, **pipes) as command:
        assert command.stderr.read(len("Delete 1 key")) == "Delete 1 key"
        proxy.reload(default_pool="b")
        command.stdin.write("y\n")
        command.stdin.close()
        assert "routes have changed" in command.stderr.read()
    assert command.returncode == 1 and second.keys() == {b"k1"}
