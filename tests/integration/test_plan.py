"""`mcring plan`, checked against `mcring locate`."""

import json
import math
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
import yaml

from harness import PATIENCE, Client, wait_until

KEYS = [f"{n * 0x9E3779B97F4A7C15 % 2**64:016x}" for n in range(20000)]


class Change:
    """Two configuration files, and what mcring says about them."""

    def __init__(self, binary, folder, old, new):
        self.binary, self.folder = binary, folder
        (folder / "old.yaml").write_text(yaml.safe_dump(old))
        (folder / "new.yaml").write_text(yaml.safe_dump(new))

    def run(self, *arguments, given=b"", status=0):
        command = [self.binary, *arguments]
        result = subprocess.run(
            command, input=given, capture_output=True, timeout=PATIENCE, cwd=self.folder
        )
        assert result.returncode == status, result.stderr
        return result

    def plan(self, *arguments, **settings):
        return self.run("plan", "old.yaml", "new.yaml", *arguments, **settings)

    def pools(self, *arguments, keys=None):
        if keys is not None:
            given = keys if isinstance(keys, bytes) else "\n".join(keys).encode()
            result = self.plan("--json", "--keys", "-", *arguments, given=given)
        else:
            result = self.plan("--json", *arguments)
        return json.loads(result.stdout)["pools"]

    def located_moves(self, keys):
        given = "\n".join(keys).encode()
        old, new = (
            self.run("locate", "-c", name, given=given).stdout.decode().split()[2::3]
            for name in ("old.yaml", "new.yaml")
        )
        moves = Counter((was, now) for was, now in zip(old, new) if was != now)
        return {ends: count / len(keys) for ends, count in moves.items()}


@pytest.fixture
def change(binary, tmp_path):
    return lambda old, new: Change(binary, tmp_path, old, new)


def pool(servers, placement="ring"):
    return {"placement": placement, "servers": list(servers)}


def main(*arguments):
    return {"pools": {"main": pool(*arguments)}}


def moves_of(flow):
    return {(move["from"], move["to"]): move["share"] for move in flow["moves"]}


def own_listeners(*names):
    return [{"address": f"127.0.0.1:{9 + n}", "pool": name} for n, name in enumerate(names)]


CHANGES = {
    "added": (main("abc"), main("abcd"), "exact"),
    "removed": (main("abcd"), main("acd"), "exact"),
    "weighted": (main("abc"), main(["a", "b", {"address": "c", "weight": 3}]), "exact"),
    "one point": (main("abc", "crc32-single"), main("abcd", "crc32-single"), "exact"),
    "same hash": (main("abc", "dalli"), main("abc", "groupcache"), "exact"),
    "other hash": (main("abc", "dalli"), main("abc"), "sampled"),
    "modulo": (main("abc", "gomemcache"), main("abcd", "gomemcache"), "sampled"),
    "to a ring": (main("abc", "libmemcached-modula"), main("abcd"), "sampled"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_the_figures_are_those_that_locate_gives(change, name):
    old, new, method = CHANGES[name]
    files = change(old, new)
    located = files.located_moves(KEYS)

    foreseen = files.pools()["main"]
    assert foreseen["method"] == method
    assert foreseen["moved"] == pytest.approx(sum(located.values()), abs=0.015)
    moves = moves_of(foreseen["flows"][0])
    for ends in {*moves, *located}:
        assert moves.get(ends, 0) == pytest.approx(located.get(ends, 0), abs=0.015)

    counted = files.pools(keys=KEYS)["main"]
    assert (counted["method"], counted["keys"]) == ("keys", len(KEYS))
    assert counted["moved"] == pytest.approx(sum(located.values()))
    assert moves_of(counted["flows"][0]) == pytest.approx(located)


@pytest.mark.parametrize(
    "old, new, least",
    [("abc", "abcd", 1 / 4), ("abcdef", "acdf", 1 / 3), ("abc", "cba", 0), ("ab", "ac", 1 / 2)],
)
def test_the_least_and_the_modulo_figures_are_exact(change, old, new, least):
    hashes = range(math.lcm(len(old), len(new)))
    modulo = sum(old[h % len(old)] != new[h % len(new)] for h in hashes) / len(hashes)
    figures = change(main(old), main(new)).pools()["main"]
    assert (figures["least"], figures["modulo"]) == pytest.approx((least, modulo))


def test_a_server_is_its_address_however_written_and_whatever_its_name(change):
    def named(*addresses):
        return main({"address": address, "name": name} for address, name in zip(addresses, "xyz"))

    old = named("Cache", "[::1]:1", "c")
    assert change(old, named("cache:11211", "[0::1]:1", "c")).pools()["main"]["moved"] == 0
    flow = change(old, named("Cache", "[::1]:1", "d")).pools()["main"]["flows"][0]
    assert moves_of(flow) == {("c", "d"): pytest.approx(1 / 3, abs=0.03)}


def test_a_renamed_pool_moves_nothing(change):
    pools = change(main("abc"), {"pools": {"cache": pool("abc")}}).pools()
    assert {name: (p["status"], p["moved"]) for name, p in pools.items()} == {
        "cache": ("added", 0),
        "main": ("removed", 0),
    }


SPLIT = {
    "routes": [{"prefix": "s:", "pool": "side"}, {"prefix": "s:stay:", "pool": "main"}],
    "default_pool": "main",
    "pools": {"main": pool("abc"), "side": pool("cd")},
}


def test_a_prefix_routed_to_a_new_pool_is_a_flow_of_its_own(change):
    files = change(main("abc"), SPLIT)
    pools = files.pools()
    located = files.located_moves([f"s:{key}" for key in KEYS])
    assert pools["main"]["moved"] == 0
    assert pools["side"]["moved"] == pytest.approx(sum(located.values()), abs=0.015)
    assert pools["side"]["flows"][0]["selectors"] == [{"listener": None, "prefix": "s:"}]
    assert b"pool side, from pool main: keys that start with 's:'\n" in files.plan().stdout


def test_only_keys_can_weigh_two_flows_into_one_pool(change):
    files = change(SPLIT, main("abc"))
    pools = files.pools()
    assert (pools["main"]["partial"], len(pools["main"]["flows"])) == (True, 2)
    assert (pools["side"]["status"], pools["side"]["moved"] > 0.5) == ("removed", True)

    keys = [prefix + key for key in KEYS[:500] for prefix in ("", "s:", "s:stay:")]
    counted = files.pools(keys=keys)["main"]
    assert counted["moved"] == pytest.approx(sum(files.located_moves(keys).values()))
    assert not counted["partial"]


def test_listeners_with_their_own_pools_are_followed_by_address(change):
    pools = {"x": pool("ab"), "y": pool("cd")}
    old = {"listen": own_listeners("x", "y"), "pools": pools}
    files = change(old, {"listen": own_listeners("y", "x"), "pools": pools})
    assert [figures["moved"] for figures in files.pools().values()] == [1, 1]
    assert b"--pool NAME" in files.plan("--keys", "-", given=b"k", status=1).stderr
    counted = files.pools("--pool", "x", keys=["k"])
    assert {name: (p["keys"], p["moved"]) for name, p in counted.items()} == {"x": (1, 1)}
    assert b"'z' is neither" in files.plan("--pool", "z", status=1).stderr


@pytest.mark.parametrize("option, value", [("hash_tag", "{}"), ("unhashed_prefix", "app:")])
def test_a_change_of_the_hashed_part_is_tried_on_keys_that_have_it(change, option, value):
    text = change(main("ab"), main("ab", {option: value})).plan().stdout.decode()
    assert float(text.split("keys that move")[1].split("%")[0]) == pytest.approx(50, abs=1)
    assert "sampled" in text and "--keys" in text


def test_a_tag_inside_a_prefix_moves_its_keys_together(change):
    def tagged(servers):
        pools = {"main": pool("z"), "side": pool(servers, {"hash_tag": "{}"})}
        return {"routes": [{"prefix": "{s}", "pool": "side"}], "pools": pools}

    files = change(tagged("a"), tagged("ab"))
    assert files.pools()["side"]["moved"] == sum(files.located_moves(["{s}1"]).values())


@pytest.mark.needs("dump")
def test_a_real_metadump_counts_as_its_keys_do(change, rig):
    keys = [f"clé/{n}%20" for n in range(100)]
    with Client(rig.memcached(options=["-o", "no_lru_maintainer"]).address) as client:
        for key in keys:
            client.set(key.encode(), b"value")

        def first_line():
            client.send(b"lru_crawler metadump hash\r\n")
            line = client.line()
            return line if line.startswith(b"key=") else None

        dump = wait_until(first_line, "the crawler to be free")
        dump += b"".join(client.line() for _ in keys)
    assert dump.endswith(b"END\r\n")
    files = change(main("abc"), main("abcd"))
    assert files.pools(keys=b"END\r\n" + dump + dump) == files.pools(keys=keys + keys)


@pytest.mark.parametrize(
    "given, cause",
    [
        (b"\n", b"holds no keys"),
        (b"a\nb c\n", b"line 2: a key cannot contain a space"),
        (b"BUSY currently processing crawler request\r\n", b"refused the metadump"),
        (b"key=a exp=-1 la=1\nkey=b", b"line 2: this line of a metadump is cut short"),
    ],
)
def test_a_bad_list_gives_no_figures(change, given, cause):
    result = change(main("a"), main("b")).plan("--keys", "-", given=given, status=1)
    assert cause in result.stderr and result.stdout == b""


def test_end_is_a_key_in_a_plain_list(change):
    assert change(main("a"), main("b")).pools(keys=["k", "END", "key=1"])["main"]["keys"] == 3


def test_the_tables_and_the_picture_give_the_same_figure(change, tmp_path):
    files = change(main("abc"), {"pools": {"<i>&": pool("abcd")}})
    figure = f"{files.pools()['<i>&']['moved']:.2%}"
    text = files.plan("--svg", "plan.svg").stdout.decode()
    assert f"keys that move {figure} exact" in " ".join(text.split())
    words = "".join(ElementTree.parse(tmp_path / "plan.svg").getroot().itertext())
    assert f"{figure} move" in words and "pool <i>&, from pool main" in words


def test_missing_files_are_named(change):
    files = change(main("a"), main("b"))
    assert b"OLD NEW" in files.run("plan", "old.yaml", status=2).stderr
    assert b"none.yaml" in files.run("plan", "old.yaml", "none.yaml", status=1).stderr
    assert b"none.txt" in files.plan("--keys", "none.txt", status=1).stderr
    assert b"., line 1: Is a directory" in files.plan("--keys", ".", status=1).stderr
    assert b"/dev/full: No space" in files.plan("--svg", "/dev/full", status=1).stderr


def at_port(port, config, **listener):
    return {"listen": {"address": f"127.0.0.1:{port}", **listener}, **config}


TWO = {"pools": {"x": pool("a"), "y": pool("b")}, "default_pool": "x"}


@pytest.mark.parametrize(
    "old, new, ends",
    [
        (at_port(9, main("a")), at_port(10, main("ab")), [("main", "main")]),
        (at_port(9, main("a")), at_port(10, {"pools": {"z": pool("ab")}}, pool="z"),
         [("main", "z")]),
        (at_port(9, TWO, pool="y"), at_port(10, TWO), [("x", "x")]),
    ],
    ids=["routes", "the only pool", "the default pool"],
)  # fmt: skip
def test_a_new_address_has_the_clients_of_a_listener_of_its_kind(change, old, new, ends):
    flows = [flow for each in change(old, new).pools().values() for flow in each["flows"]]
    assert sorted({(flow["from_pool"], flow["to_pool"]) for flow in flows}) == ends


def test_a_pool_that_no_listener_has_can_be_asked_about(change):
    new = {**TWO, "pools": {"x": pool("a"), "y": pool("c")}}
    assert change(TWO, new).pools("--pool", "y")["y"]["moved"] == 1


def listening(**pools):
    return {"listen": own_listeners(*pools), "pools": {n: pool(s) for n, s in pools.items()}}


ROUTED = {
    "pools": {"main": pool("a"), "other": pool("b")},
    "routes": [{"prefix": f"{n}:", "pool": "other"} for n in range(6)],
}
MOVED = {"listen": {"address": "127.0.0.1:20", "pool": "z"}, "pools": {"z": pool("z")}}


@pytest.mark.parametrize(
    "old, new, options, phrases",
    [
        (main(f"s{n}" for n in range(25)), main("a"), "", ["5 more (see --json)", "likewise 5"]),
        (main("a"), ROUTED, "", ["start with '3:', and 2 more"]),
        (ROUTED, ROUTED, "--keys -", ["none of your keys"]),
        (listening(x="a", y="b"), listening(x="a", y="c"), "", ["keys sent to 127.0.0.1:10"]),
        (listening(x="a", y="b"), MOVED, "", ["no pool takes over", "no earlier keys reach it"]),
        (
            main("a"),
            {"pools": {"main": pool("a"), "y": pool("b")}, "default_pool": "main"},
            "--keys -",
            ["pool y is added, and none of your keys were counted for it"],
        ),
        (main("ab", {"hash_tag": "{}"}), main("abc", {"hash_tag": "{}"}), "", ["exact, from the"]),
    ],
)
def test_the_tables_say_what_they_leave_out(change, tmp_path, old, new, options, phrases):
    text = change(old, new).plan(*options.split(), "--svg", "plan.svg", given=b"k").stdout.decode()
    assert [phrase for phrase in phrases if phrase not in " ".join(text.split())] == []
    assert ElementTree.parse(tmp_path / "plan.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    "command",
    [
        "ring -c pool.conf --svg ./pool.conf",
        "plan old.yaml pool.conf --svg pool.conf",
        "plan old.yaml new.yaml --keys keys --svg keys",
    ],
)
def test_the_picture_never_replaces_a_file_that_was_read(binary, tmp_path, command):
    config = {"pools": {"main": {"servers": ["127.0.0.1:1", "127.0.0.1:2"]}}}
    files = {"pool.conf": yaml.safe_dump(config), "keys": "a\nb\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    result = Change(binary, tmp_path, config, config).run(*command.split(), status=1)

    assert b"which this command reads" in result.stderr
    assert {name: (tmp_path / name).read_text() for name in files} == files


# Handover

THREE = ["a.example", "b.example", "c.example"]
EARLY = ", or until the log says that it can be switched off"


def shrunk(**settings):
    return {"pools": {"main": {**pool(THREE[:2]), **settings}}}


@pytest.mark.parametrize(
    "settings, starts, kept_for, advice",
    [
        ({}, dict(moving=0, sweeping=120, deleting=600), 600, "running for 10m" + EARLY),
        ({"rollout": "1m"}, dict(rollout=0, moving=60, sweeping=180, deleting=660), 660,
         "running for 11m" + EARLY),
        ({"sweep_after": "0s"}, dict(sweeping=0, deleting=600), 600, "running for 10m" + EARLY),
        ({"sweep_after": "off"}, dict(moving=0, deleting=600), 600, "running for 10m"),
        ({"handover": "90s"}, dict(moving=0, deleting=90), 90, "running for 90s"),
        ({"handover": "off", "rollout": "1m"}, dict(closed=0, deleting=120), 0, None),
        ({"handover": "off", "sweep_after": "0s"}, dict(deleting=0), 0, None),
        ({"handover": "off", "sweep_after": "off"}, {}, 0, None),
    ],
)  # fmt: skip
def test_the_handover_follows_the_new_settings(change, settings, starts, kept_for, advice):
    planned = change(main(THREE), shrunk(**settings))
    times = [*starts.values(), None]
    assert planned.pools()["main"]["flows"][0]["handover"] == {
        "keeps_keys": kept_for > 0,
        "phases": [
            {"phase": phase, "from_seconds": times[n], "to_seconds": times[n + 1]}
            for n, phase in enumerate(starts)
        ],
        "reads_move_from_seconds": 2 * starts["moving"] if "rollout" in starts else 0,
        "sweep_rate": 4000,
        "removed": ["c.example"],
        "keep_removed_seconds": kept_for,
    }
    section = planned.plan().stdout.decode().split("\n\n")[-1]
    lines = section.splitlines()
    assert [line.split()[0] for line in lines[1:][: len(starts)]] == list(starts)
    assert ("reads move no keys until 2m" in section) == ("rollout" in starts)
    at_once = "  c.example can be switched off after the reload"
    assert lines[-1] == (f"  keep c.example {advice}" if advice else at_once)
    assert ("nobody uses are lost" in section) == (kept_for > 0 and "sweeping" not in starts)
    assert ("can bring old values back" in section) == (not starts)


def test_the_sweeps_reach_follows_its_rate(change):
    planned = change(main(THREE), {**shrunk(handover="3m"), "limits": {"sweep_rate": 50}})
    assert b"at 50 keys a second, the sweep has time for at most 3000 keys" in planned.plan().stdout


def test_a_server_that_another_pool_has_is_not_removed_and_no_move_is_no_handover(change):
    new = {
        "pools": {"main": pool(THREE), "other": {**pool(["d.example"]), "handover": "1h"}},
        "routes": [{"prefix": "o:", "pool": "other"}],
    }
    pools = change(main(THREE), new).pools()
    assert pools["main"]["flows"][0]["handover"] is None
    handover = pools["other"]["flows"][0]["handover"]
    assert (handover["removed"], handover["keep_removed_seconds"]) == ([], 3600)
