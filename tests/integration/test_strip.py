"""Routes that strip their prefix, `hash_stop`, and the recipe for MediaWiki, which has both."""

import json
import re
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path
from types import SimpleNamespace

import pylibmc
import pytest
import yaml

from harness import PATIENCE, RESERVED, comparable, hit, pool, storage, wait_until
from harness.frames import Op, Status, converse, frame, store, touch
from harness.resize import COMPLETE, SWEEPING, holders, numbered
from harness.zones import command, places, settle, zoned

WAN = b"/*/mw-wan/"
ROUTES = [{"prefix": WAN.decode(), "pool": "main", "strip": True}]
MANUAL = (Path(__file__).parents[2] / "docs/clients.md").read_text()
RECIPE = yaml.safe_load(re.search(r"(?s)## MediaWiki.*?```yaml\n(.*?)```", MANUAL)[1])


@pytest.fixture(scope="module", params=["servers", "zones"])
def site(request, module_rig):
    servers = module_rig.servers(2)
    main = pool(servers)
    if request.param == "zones":
        main = zoned({"a": servers[:1], "b": servers[1:]})
    control = module_rig.address("unix")
    proxy = module_rig.proxy(pools={"main": main}, routes=ROUTES, control=control)
    settle(proxy)
    return proxy, servers


def stored_keys(servers):
    return set().union(*(server.keys() for server in servers))


def test_text_replies_are_those_of_a_memcached_that_saw_the_prefix(site, reference, key):
    proxy, servers = site
    names = {b"KEY": WAN + key, b"LONG": (WAN + key).ljust(250, b"x"), b"NONE": WAN + b"O1"}
    names |= {b"B64": b64encode(WAN + key + b"b"), b"ODD": b64encode(WAN + key + b" \n")}
    script = (
        b"set KEY 7 0 1\r\n1\r\nset LONG 0 0 1\r\n2\r\nget KEY NONE LONG\r\ngets LONG KEY\r\n"
        b"gat 0 KEY\r\ngats 0 NONE KEY\r\nincr KEY 2\r\ntouch KEY 0\r\n"
        b"mg KEY k v\r\nmg KEY Oab k c v\r\nmg LONG c k Oab\r\nmg KEY v\r\nmg NONE k Oab\r\n"
        b"ma KEY k v\r\nms KEY 1 k ME\r\nx\r\nms KEY 1 k C1\r\nx\r\nmd KEY k\r\nmd KEY k\r\n"
        b"ms B64 1 b k c\r\nx\r\nmg B64 b k v Oab\r\nmg %sb k\r\nmd B64 b k\r\nmg B64 b k\r\n"
        b"ms ODD 1 b k\r\ny\r\nmg ODD b c k v\r\nmd ODD b k q\r\nme NONE\r\nmn\r\n"
    ) % (WAN + key)
    script = re.sub(b"|".join(names), lambda name: names[name[0]], script)
    assert comparable(proxy.exchange(script)) == comparable(reference.exchange(script))
    assert proxy.exchange(b"me %s\r\n" % names[b"LONG"]).startswith(b"ME %s " % names[b"LONG"])
    assert {name for name in stored_keys(servers) if key in name} == {key.ljust(240, b"x")}


def test_binary_replies_have_the_prefix(site, key):
    proxy, servers = site
    names = [WAN + key, WAN + key + b" odd"]
    for name in names:
        asked = [store(Op.SET, name, b"v"), frame(Op.GETK, name), touch(Op.GATK, name, 0)]
        replies = converse(proxy, *asked, frame(Op.GETK, name[len(WAN):]), frame(Op.GET, name))
        assert [(reply.key, reply.value) for reply in replies[1:]] == [
            (name, b"v"), (name, b"v"), (name[len(WAN):], b"v"), (b"", b"v")
        ]
    (miss,) = converse(proxy, frame(Op.GETK, WAN + b"none"))
    assert (miss.status, miss.key) == (Status.NOT_FOUND, WAN + b"none")


def test_every_spelling_is_one_item_and_keeps_its_order(site, key):
    proxy, _ = site
    spellings = [key, WAN + key, WAN + WAN + key]
    appends = b"".join(storage(spellings[n % 3], b"%d" % n, b"append") for n in range(30))
    value = b"".join(b"%d" % n for n in range(30))
    replies = proxy.exchange(storage(key, b"") + appends + b"get %s\r\n" % b" ".join(spellings))
    hits = b"".join(hit(spelling, value) for spelling in spellings)
    assert replies == b"STORED\r\n" * 31 + hits + b"END\r\n"


@pytest.mark.parametrize(
    "rest, words",
    [(b"", b"only a prefix"), (WAN, b"only a prefix"), (RESERVED + b"x", b"reserved")],
)
def test_a_key_that_strips_to_nothing_or_to_a_reserved_one_is_refused(site, key, rest, words):
    proxy, _ = site
    client, bad = proxy.connect(), WAN + rest
    client.set(key, b"v")
    for request in storage(bad, b"v"), b"delete %s\r\n" % bad, b"ma %s N0\r\n" % bad:
        reply = client.ask(request)
        assert reply.startswith(b"CLIENT_ERROR") and words in reply
    assert client.get_many([bad, key, bad]) == {key: b"v"}
    assert b64decode(client.ask(b"mg %s b k N9\r\n" % b64encode(bad)).split()[1][1:]) == bad
    refusal, after = converse(proxy, store(Op.SET, bad, b"v"), frame(Op.GET, key))
    assert refusal.status != Status.OK and after.value == b"v"


def test_top_counts_both_spellings_as_one_key(site):
    proxy, _ = site
    client = proxy.connect()

    def has_ended():
        client.get_many([b"hot", WAN + b"hot"])
        return viewer.poll() is not None

    words = [proxy.binary, "top", "-c", proxy.path, "--json", "--seconds=0.1"]
    rows = []
    for _ in range(20):
        with subprocess.Popen(words, stdout=subprocess.PIPE) as viewer:
            wait_until(has_ended, "top to end")
            if rows := json.load(viewer.stdout)["keys_by_requests"]:
                break
    assert [row["key"] for row in rows] == ["hot"]


def test_what_is_left_follows_the_routes_but_a_listeners_own_pool_strips_nothing(rig):
    main, side = rig.servers(2)
    own = rig.address()
    proxy = rig.proxy(
        listen=[rig.address(), {"address": own, "pool": "main"}],
        pools={"main": pool([main]), "side": pool([side])},
        routes=[*ROUTES, *({"prefix": p, "pool": "side"} for p in ("s:", WAN.decode() + "kept:"))],
        default_pool="main",
    )
    keys = [WAN + b"s:1", WAN + b"kept:1", WAN + b"1"]
    proxy.store(dict.fromkeys(keys, b"v"))
    proxy.connect(own).set(WAN + b"2", b"v")
    assert (side.keys(), main.keys()) == ({b"s:1", WAN + b"kept:1"}, {b"1", WAN + b"2"})
    assert proxy.locate(keys) == dict(zip(keys, [side.address, side.address, main.address]))
    assert "only a prefix" in command(proxy, "locate", WAN.decode()).stderr

    proxy.config["routes"] = [ROUTES[0] | {"pool": "side"}]
    proxy.write()
    assert "must name the default pool, 'main'" in command(proxy, "check").stderr


def test_locate_gives_both_spellings_one_leader(rig):
    zones = {"a": ["127.0.0.1:1", "127.0.0.1:2"], "b": ["127.0.0.1:3", "127.0.0.1:4"]}
    path = rig.directory / "zones.yaml"
    path.write_text(yaml.safe_dump({"routes": ROUTES, "pools": {"main": zoned(zones)}}))
    file = SimpleNamespace(binary=rig.binary, path=path)
    keys = list(numbered(50))
    found = places(file, keys + [WAN + key for key in keys])
    assert all(list(found[key].items()) == list(found[WAN + key].items()) for key in keys)


def test_plan_counts_stored_keys_and_warns_when_strip_changes(rig):
    def plan(old_routes, keys):
        for name, routes, servers in ("old", old_routes, "ab"), ("new", ROUTES, "abc"):
            config = {"routes": routes, "pools": {"main": pool(servers)}}
            (rig.directory / name).write_text(yaml.safe_dump(config))
        words = [rig.binary, "plan", "old", "new", "--json", "--keys", "-"]
        result = subprocess.run(
            words, input=b"\n".join(keys), capture_output=True, timeout=PATIENCE, cwd=rig.directory
        )
        return json.loads(result.stdout)["pools"]["main"]["flows"][0]["moves"], result.stderr

    keys = list(numbered(500))
    moves, warnings = plan(ROUTES, [WAN + key for key in keys])
    assert (moves, warnings) == (plan(ROUTES, keys)[0], b"")
    assert b"only one file strips '/*/mw-wan/'" in plan([], keys)[1]


def test_a_purge_during_an_outage_is_replayed_under_the_stored_key(rig):
    link, other = rig.relay(rig.memcached()), rig.memcached()
    proxy = rig.proxy([link, other], routes=ROUTES, control=rig.address("unix"))
    link.wait_until_identified(proxy)
    deleted, replaced, kept = proxy.keys_on(link, 3)
    proxy.store(dict.fromkeys([deleted, replaced, kept], b"old"))
    link.refuse()
    proxy.fetch([kept])
    proxy.wait_for_log("is out")
    proxy.reload()
    proxy.exchange(b"delete %s\r\n" % (WAN + deleted) + storage(WAN + replaced, b"new"))
    assert proxy.fetch([replaced]) == {replaced: b"new"}
    link.listen()
    settle(proxy)
    assert link.server.keys() == {kept}


def test_strip_follows_a_reload_and_an_upgrade_and_is_agreed_in_a_cluster(rig):
    (server,) = servers = rig.servers(1)
    server.store({b"k": b"stored", WAN + b"k": b"whole"})
    plain = [ROUTES[0] | {"strip": False}]
    proxy = rig.proxy(servers, routes=plain)
    client = proxy.connect()
    assert client.get(WAN + b"k") == b"whole"
    assert "strip false -> true" in proxy.reload(routes=ROUTES)
    assert "upgraded to" in proxy.upgrade()
    assert client.get(WAN + b"k") == b"stored"

    members = rig.members(rig.etcd(), servers, count=2, routes=plain)
    assert members.state()["layout"]["routes"][0].keys() == {"prefix", "pool"}
    members.reload(routes=ROUTES)
    members.settle()
    members[0].store({WAN + b"new": b"v"})
    assert members[1].fetch([b"new", WAN + b"new"]) == {b"new": b"v", WAN + b"new": b"v"}


def test_the_stop_applies_after_the_prefix_and_before_the_tag(rig):
    placement = {"hash_stop": "|#|", "unhashed_prefix": "p|#|", "hash_tag": "{}"}
    forms = {b"%d|#|v|#|": b"%d", b"p|#|%d|#|v": b"%d", b"x{%d}|#|": b"%d", b"%d|#|{a}": b"%d"}
    forms |= {b"{%d|#|}": b"{%d", b"%d|#": b"%d|#"}
    servers = rig.servers(2)
    proxy = rig.proxy(servers, settings={"placement": placement})
    hashed = {form % n: part % n for form, part in forms.items() for n in range(20)}
    proxy.store(dict.fromkeys(hashed, b"v"))
    owners = rig.proxy(servers).locate(list(hashed.values()))
    assert holders(servers, hashed) == {key: owners[part] for key, part in hashed.items()}


@pytest.mark.parametrize("binary_protocol", [False, True])
def test_mediawiki_sees_its_purges_before_during_and_after_a_handover(rig, binary_protocol):
    """WANObjectCache reads a value with its check key, and purges both under the prefix."""

    def sister(page, kind):
        return f"WANCache:enwiki:page:{page}|#|{kind}"

    def purge(pages):
        for page in pages:
            assert cache.set(WAN.decode() + sister(page, "t"), "PURGED:1800000000:11", 86400)
            truth[sister(page, "t")] = "PURGED:1800000000:11"
            if page % 2:
                assert cache.set(WAN.decode() + sister(page, "v"), "PURGED:1800000000", 600)
                truth[sister(page, "v")] = "PURGED:1800000000"
            else:
                assert cache.delete(WAN.decode() + sister(page, "v"))
                del truth[sister(page, "v")]

    def assert_read(pages):
        keys = [sister(page, kind) for page in pages for kind in "vt"]
        assert cache.get_multi(keys) == {key: truth[key] for key in keys if key in truth}

    servers = rig.servers(3)
    settings = {"placement": RECIPE["pools"]["main"]["placement"]}
    proxy = rig.proxy(servers[:2], settings=settings, routes=RECIPE["routes"])
    cache = pylibmc.Client([proxy.address], binary=binary_protocol)
    truth = {sister(page, "v"): f"page {page}" for page in range(120)}
    assert cache.set_multi(truth) == []
    purge(range(30))
    assert_read(range(120))

    proxy.reload_servers(servers[1:], **settings)
    purge(range(30, 60))
    assert_read(range(30, 45))
    proxy.reload_servers(servers[1:], **settings, **SWEEPING)
    proxy.wait_for_log(COMPLETE)
    purge(range(60, 90))
    assert_read(range(120))
    cache.disconnect_all()

    keys = [key.encode() for key in truth]
    assert stored_keys(servers) == set(keys)
    owners = proxy.locate([WAN + key.partition(b"|#|")[0] for key in keys])
    assert holders(servers, keys) == {key: owners[WAN + key.partition(b"|#|")[0]] for key in keys}
