"""What the subcommands and the reload log say of zones and of drained servers."""

import json
import os
import subprocess
from xml.etree import ElementTree

import pytest
import xxhash

from harness import PATIENCE

A, B, C = ["a1", "a2"], ["b1", "b2"], ["c1", "c2"]
HEAD = "pools:\n  main:\n"
ZONES = HEAD + "    zones:\n"
TWO = ZONES + "      a: {servers: [a1, a2]}\n      b: {servers: [b1, b2]}\n"


def main(**settings):
    return {"pools": {"main": {"placement": {"scheme": "ring", "points": 64}, **settings}}}


def zoned(**zones):
    return main(zones=zones)


def drained(address):
    return {"address": address, "drain": True}


def parse(text):
    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    return json.loads(text, object_pairs_hook=without_repeats)


@pytest.fixture
def run(binary, tmp_path):
    """Runs mcring. A word that is a dict, or has several lines, is passed as a file."""

    def run(*words, keys="", **variables):
        words = list(words)
        for i, word in enumerate(words):
            if isinstance(word, dict) or "\n" in word:
                text = json.dumps(word) if isinstance(word, dict) else word
                (tmp_path / f"f{i}").write_text(text)
                words[i] = f"f{i}"
        kept = {name: text for name, text in os.environ.items() if name.endswith("SAN_OPTIONS")}
        return subprocess.run(
            [binary, *words],
            input=keys,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=kept | variables,
            timeout=PATIENCE,
        )

    return run


@pytest.fixture
def locate(run):
    def locate(config, keys):
        result = run("locate", "-c", config, keys="".join(f"{key}\n" for key in keys))
        assert result.returncode == 0, result.stderr
        return [line.split("\t") for line in result.stdout.splitlines()]

    return locate


@pytest.fixture
def plan(run):
    def plan(old, new, *words, **more):
        result = run("plan", old, new, "--json", *words, **more)
        assert result.returncode == 0, result.stderr
        return parse(result.stdout)["pools"]

    return plan


# The file

MISTAKES = [
    (TWO + "    servers: [c]", "3:5", "has both 'servers' and 'zones'"),
    (TWO + "    servers:", "3:5", "has both 'servers' and 'zones'"),
    (TWO + "      c: [c1, 'A1:11211']", "6:15", "'A1:11211' is also in zone 'a'"),
    (TWO + "      c: [a1, a2]", "6:7", "the servers of zone 'c' are also in zone 'a'"),
    (ZONES, "3:5", "there are no zones"),
    (HEAD + "    zones: {}", "3:5", "there are no zones"),
    (HEAD + "    zones: []", "3:5", "there are no zones"),
    (HEAD + "    zones: [a, b]", "3:12", "must be a mapping by name"),
    (ZONES + "".join(f"      z{n}: [s{n}]\n" for n in range(9)), "3:5", "keep it to 8 or fewer"),
    (TWO + "      c:", "6:7", "zone 'c' has no servers"),
    (TWO + "      c: []", "6:7", "there are no servers"),
    (TWO + "      c: c1, c2", "6:10", "write it as c: {servers: ["),
    (TWO + "      c: {server: [c1]}", "6:11", "did you mean 'servers'?"),
    (TWO + "      c:\n      servers: [c1]", "7:7", "indent it under 'c'"),
    (TWO + "      A: [c1]", "6:7", "'A' is repeated"),
    (TWO + "      'A ': [c1]", "6:7", "line 4"),
    (TWO + '      "c\\e": [c1]', "6:7", "control character"),
    (TWO + "      c: {servers: c1, timeout: 1s}", "6:24", "put it level with 'zones'"),
    (TWO + "      hedge: 5ms", "6:7", "put it level with 'zones'"),
    (TWO + "      tls: {ca: ca.pem}", "6:7", "put it level with 'zones'"),
    (TWO + "    zone: a", "6:5", "it belongs at the top level"),
    (TWO + "zones: {c: [c1]}", "6:1", "it belongs to a pool"),
    (HEAD + "    zone: {a: [a1]}", "3:5", "did you mean 'zones'?"),
    (TWO + "    failover: next", "6:15", "remove 'failover'"),
    (TWO + "    failover: nxt", "6:15", "cannot be 'nxt'"),
    (TWO + "    failover: {pool: main}", "6:15", "remove 'failover'"),
    (TWO + "    failover: {pool: s}\n  s: {servers: s}", "6:15", "remove 'failover'"),
    (TWO + "  s: {servers: s, failover: {pool: main}}", "6:36", "cannot be a spare"),
    (TWO + "    timeout: 5", "6:14", "unit"),
    (TWO + "    previous: {servers: a1, until: 2099-01-01T00:00:00Z}", "6:16", "which zone"),
    (TWO + "      c: [{address: c1, drain: true}]", "6:32", "every server of zone 'c' is drained"),
    (HEAD + "    servers: [{address: a, drain: true}]", "3:35", "every server is drained"),
]


@pytest.mark.parametrize("text, position, words", MISTAKES)
def test_one_mistake_gets_one_error_with_a_remedy(run, text, position, words):
    result = run("check", "-c", text)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"f2:{position}: ") and words in line and "; " in line


@pytest.mark.parametrize(
    "text, position, words",
    [
        (TWO + "zone: c", "6:7", "no pool has the zone 'c', so reads go to each key's leader; use"),
        (HEAD + "    servers: a\nzone: c", "4:7", "no pool has zones"),
        (HEAD + "    servers: a\n    hedge: 5ms", "4:5", "'hedge' does nothing"),
        (HEAD + "    servers: a\n    ask_other_zones: no", "4:5", "'ask_other_zones' does nothing"),
        (TWO + "    hedge: 1s", "6:12", "not below 'timeout'"),
        (TWO + "    timeout: 20ms", "6:14", "not below 'timeout'"),
        (ZONES + "      a: [a1]", "3:5", "has one zone"),
        (TWO + "      c: [c, {address: d, drain: yes}]\n    handover: off", "7:15", "drained"),
    ],
)
def test_an_idle_setting_gets_a_warning(run, text, position, words):
    result = run("check", "-c", text)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 0
    assert line.startswith(f"warning: f2:{position}: ") and words in line


@pytest.mark.parametrize(
    "more",
    [
        "zone: B",
        "    failover: none",
        "    timeout: 5ms\n    hedge: off",
        "    rollout: 1m\n    handover: off",
        "      timeout: [t1]",
        "      c: [c1, {address: c2, weight: 5000, drain: true}]",
    ],
)
def test_a_good_file_gets_no_warning(run, more):
    result = run("check", "-c", TWO + more)
    assert (result.returncode, result.stderr) == (0, "")
    assert "valid: 1 pool, " in result.stdout


def test_the_variable_gives_the_zone_unless_the_file_does(run):
    assert "MCRING_ZONE: no pool has" in run("check", "-c", TWO, MCRING_ZONE="c").stderr
    result = run("check", "-c", TWO + "      c: [c, {address: d, drain: on}]\nzone: a",
                 MCRING_ZONE="d")
    assert result.stderr == ""
    assert result.stdout == "f2 is valid: 1 pool, 3 zones, 5 servers, and 1 drained\n"


def test_connect_says_what_each_server_of_a_zone_cannot_do(rig, run):
    good, no_cas = rig.memcached(), rig.memcached(options=["-C"])
    no_dump, old = rig.memcached(options=["-X"]), rig.dialect("1.6.9", good)
    gone = rig.address()
    others = [no_cas.address, no_dump.address, old.address]
    result = run("check", "--connect", "-c", zoned(a=[good.address, drained(gone)], b=others))
    assert result.returncode == 0
    assert f"pool main (zone a), server {gone} (drained): no answer: " in result.stdout

    def named(words):
        return [line.split()[5][:-1] for line in result.stdout.splitlines() if words in line]

    assert named("source of a refill") == [no_dump.address]
    assert named("copied exactly") == [no_cas.address, old.address]
    assert "zone" not in run("check", "--connect", "-c", main(servers=others)).stdout


def test_detect_asks_for_one_zone(rig, run):
    config = zoned(a=[rig.address(), rig.address()], b=[rig.address(), rig.address()])
    result = run("detect", "-c", config)
    assert (result.returncode, result.stdout) == (1, "")
    assert "give it the servers of one zone" in result.stderr
    assert run("locate", "-c", config, "--pool", "x", "k").stderr.count("  main\n") == 1


def test_the_log_describes_a_change_of_zones(rig):
    a, b, c = (server.address for server in rig.servers(3))
    proxy = rig.proxy(**main(servers=[a], failover="none"))
    for layout, words in [
        ({"zones": {"y": [b], "x": [a]}}, f"added zone y ({b}); pool main: servers became zone x"),
        ({"zones": {"y": [b], "z": [a]}}, "renamed zone x to z"),
        ({"zones": {"z": [a, c], "y": [b]}}, f"zone z: added {c}"),
        ({"zones": {"z": [a, drained(c)], "y": [b]}}, f"zone z: server {c}: drain false -> true"),
        ({"servers": [b]}, f"zone y became its servers; pool main: removed zone z ({a}, {c})"),
    ]:
        logged = proxy.reload(**main(**layout, failover="none"))
        assert f"reloaded: pool main: {words}\n" in logged.split("; keys ")[0] + "\n"


# locate

# Proxies of every release must agree on these, so they never change.
ORDERS = [
    ("k", "a b"),
    ("user:1", "b a"),
    ("user:2", "a b"),
    ("user:3", "a b"),
    ("k", "d h c a b g f e"),
    ("session:{42}:cart", "e g c a h b f d"),
    ("clé", "f d e h b c g a"),
    ("k" * 250, "g c e a h b d f"),
    ("user:1", "ÉST us-east-1a US-East-1b Zürich"),
    ("user:2", "us-east-1a Zürich ÉST US-East-1b"),
    ("0", "Zürich US-East-1b us-east-1a ÉST"),
]


def order_of(key, zones):
    """Only ASCII letters are put in lower case. The mixing is the last step of SplitMix64."""

    def score(zone):
        bits = xxhash.xxh3_64_intdigest(key.encode())
        bits ^= xxhash.xxh3_64_intdigest(zone.encode().lower())
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    return sorted(zones, key=score, reverse=True)


@pytest.mark.parametrize("key, order", ORDERS, ids=range(len(ORDERS)))
def test_the_order_of_zones_is_a_stored_format(locate, key, order):
    names = sorted(order.split())
    assert order_of(key, names) == order.split()
    config = zoned(**{name: [f"s{i}"] for i, name in enumerate(names)})
    assert [row[3] for row in locate(config, [key])] == order.split()


def test_locate_gives_a_line_for_each_zone_with_the_leader_first(locate):
    keys = [f"k:{{tag}}:{n}" for n in range(100)]
    zones = {"c": C, "a": A, "b": B}
    owners = {
        (key, zone): server
        for zone, servers in zones.items()
        for key, _, server in locate(main(servers=servers), keys)
    }
    assert locate(zoned(**zones | {"a": [drained("a0"), *A]}), keys) == [
        [key, "main", owners[key, zone], zone, "follower" if place else "leader"]
        for key in keys
        for place, zone in enumerate(order_of(key, zones))
    ]


def test_locate_discovers_the_servers_of_every_zone(rig, locate):
    dns = rig.dns({"a.test": ["127.0.0.2"], "b.test": ["127.0.0.3"]})
    config = zoned(a=[{"discover": "a.test:1"}], b=[{"discover": "b.test:1"}])
    rows = locate(config | {"resolver": dns.address}, ["k"])
    assert {row[3]: row[2] for row in rows} == {"a": "127.0.0.2:1", "b": "127.0.0.3:1"}


# ring


def test_ring_shows_each_zone_as_it_would_a_pool(run):
    def ring(config):
        return parse(run("ring", "-c", config, "--json").stdout)["pools"]["main"]

    config = zoned(a=A, b=[*B, drained("b3")])
    a, b, both = ring(main(servers=A)), ring(main(servers=B)), ring(config)
    assert both["zones"] == {"a": a, "b": b | {"drained": ["b3"]}}
    assert both["skew"] == max(a["skew"], b["skew"])
    text = run("ring", "-c", config).stdout
    assert "pool main (zone b): 2 servers" in text and "b3 is drained" in text


def test_a_zones_name_stays_text(run, tmp_path):
    name = '<b>&"%s\u009b\u202e'
    config = zoned(a=A, **{name: B})
    assert name in parse(run("ring", "-c", config, "--json").stdout)["pools"]["main"]["zones"]
    for words in [("ring", "-c", config), ("plan", zoned(a=A, c=C), config)]:
        result = run(*words, "--svg", "out.svg")
        drawn = "".join(ElementTree.parse(tmp_path / "out.svg").getroot().itertext())
        for text in [result.stdout, drawn, run("locate", "-c", config, "k").stdout]:
            assert '<b>&"%s' in text and "\u009b" not in text and "\u202e" not in text


# plan


def pairs(pool):
    return [(flow["from_zone"], flow["to_zone"], flow["moved"]) for flow in pool["flows"]]


@pytest.mark.parametrize(
    "old, new, expected",
    [
        (main(servers=A), zoned(b=B, a=A), [(None, "a", 0)]),
        (zoned(b=B, a=A), main(servers=A), [("a", None, 0)]),
        (zoned(a=A, b=B), zoned(B=B, A=A), [("b", "B", 0), ("a", "A", 0)]),
        (zoned(a=A, b=B), zoned(y=B, x=A), [("b", "y", 0), ("a", "x", 0)]),
        (zoned(a=A, b=B), zoned(a=B, b=A), [("a", "a", 1), ("b", "b", 1)]),
        (zoned(a=A, b=B), zoned(x=C, y=["d"]), [("a", "x", 1)]),
    ],
)
def test_plan_pairs_zones_by_name_then_by_servers_then_the_first(plan, old, new, expected):
    assert pairs(plan(old, new)["main"]) == expected


def test_a_new_zone_costs_no_miss_and_a_removed_one_loses_no_key(run, plan):
    old, new = zoned(a=A, b=B), zoned(a=A, c=C)
    pool = plan(old, new)["main"]
    assert (pool["moved"], pool["partial"], pool["crossings"]) == (0, False, [])
    assert pool["zones"] == {
        "a": {"status": "kept", "from_zone": "a", "servers": A},
        "b": {"status": "removed", "from_zone": None, "servers": B},
        "c": {"status": "added", "from_zone": None, "servers": C},
    }
    result = run("plan", old, new)
    assert "(zone c) is added: it is filled from the other zones" in result.stdout
    assert "(zone b) is removed: no key is lost" in result.stdout
    assert "with several proxies, set `rollout`" in result.stderr
    result = run("plan", old, main(zones={"a": A, "c": C}, rollout="30s"))
    assert result.stderr == "" and "takes writes for 30s" in result.stdout


@pytest.mark.parametrize("words", [[], ["--keys", "-"]])
def test_a_resize_in_a_zone_is_an_ordinary_handover(plan, words):
    keys = "".join(f"k{n}\n" for n in range(200))
    alone = plan(main(servers=B), main(servers=B + C), *words, keys=keys)["main"]
    pool = plan(zoned(a=A, b=B), zoned(a=A, b=B + C), *words, keys=keys)["main"]
    assert pool["flows"][1] == alone["flows"][0] | {"from_zone": "b", "to_zone": "b"}
    assert pool["moved"] == pytest.approx(alone["moved"] / 2)
    assert (pool.get("keys"), pool["partial"]) == (alone.get("keys"), False)


def test_a_drain_plans_like_a_removal(run):
    old = zoned(a=A, b=B)
    text = run("plan", old, zoned(a=A, b=["b1", drained("b2")])).stdout
    assert text == run("plan", old, zoned(a=A, b=["b1"])).stdout
    assert "pool main (zone b)\n" in text and "keep b2 running" in text


def test_plan_warns_of_a_server_that_changes_zone_in_one_step(run, plan):
    new = zoned(a=["a1"], b=[*B, "a2"])
    warning = "server a2 moves from pool main (zone a) to pool main (zone b) in one step"
    assert warning in run("plan", zoned(a=A, b=B), new).stderr
    assert run("plan", zoned(a=["a1", drained("a2")], b=B), new).stderr == ""
    halves = plan(main(servers=A + B), zoned(a=A, b=B))["main"]
    assert halves["crossings"] == [{"from_zone": None, "to_zone": "b", "count": 2}]


def test_a_route_into_a_pool_with_zones_adds_no_zone(run, plan):
    old = {"pools": zoned(a=A, b=B)["pools"] | {"s": main(servers=C)["pools"]["main"]}}
    old |= {"routes": [{"prefix": "s:", "pool": "s"}]}
    new = zoned(a=A, b=B)
    pools = plan(old, new)
    assert [pool["status"] for pool in pools.values()] == ["kept", "removed"]
    assert pairs(pools["main"]) == [("a", "a", 0), ("b", "b", 0), (None, "a", 1)]
    result = run("plan", old, new)
    assert result.stderr == "" and "added:" not in result.stdout
    assert "1 more zone, to which pool s hands over no keys" in result.stdout
