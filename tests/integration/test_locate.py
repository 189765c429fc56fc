"""`mcring locate`, and through it every scheme's recorded answers. It uses no network."""

import bisect
import hashlib
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import xxhash
import yaml

from harness import PATIENCE, SANITIZER, Client

VECTORS = Path(__file__).parents[1] / "vectors" / "placement"
SCHEMES_WITH_A_HASH_OPTION = (
    "groupcache",
    "crc32-single",
    "libmemcached-",
    "twemproxy-",
    "memcached-proxy-ring",
)
ONE_SERVER = {"pools": {"main": {"servers": ["127.0.0.1:1"]}}}


@pytest.fixture
def locate(binary, tmp_path):
    def run(config, *arguments, given=b"", program=binary):
        path = tmp_path / "mcring.yaml"
        path.write_text(yaml.safe_dump(config))
        command = [program, "locate", "-c", path, *arguments]
        return subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE)

    return run


def column(result, index):
    return [line.split(b"\t")[index].decode() for line in result.stdout.splitlines()]


def lines_of(keys):
    return "".join(f"{key}\n" for key in keys).encode()


def pools_named(*names):
    return {name: {"servers": [f"127.0.0.1:{port}"]} for port, name in enumerate(names, 1)}


@pytest.mark.parametrize("path", sorted(VECTORS.glob("*.json")), ids=lambda path: path.stem)
def test_keys_go_where_the_vectors_say(locate, binary, path):
    """The second build has an unsigned `char`, as on Arm."""
    vector = json.loads(path.read_text())
    servers = [{k: v for k, v in server.items() if v is not None} for server in vector["servers"]]
    placement = {"scheme": vector["scheme"], **vector["options"]}
    if vector["scheme"].startswith(SCHEMES_WITH_A_HASH_OPTION):
        placement["hash"] = vector["hash"]
    config = {"pools": {"main": {"placement": placement, "servers": servers}}}

    expected = {key: servers[index]["address"] for key, index in vector["keys"].items()}
    for program in (binary, binary.parents[1] / "tests" / "mcring-unsigned-char"):
        result = locate(config, given=lines_of(vector["keys"]), program=program)
        assert result.returncode == 0
        assert dict(zip(column(result, 0), column(result, 2))) == expected, program


@pytest.mark.skipif(bool(SANITIZER), reason="it runs no C")
def test_the_vectors_of_ring_are_what_their_script_records(tmp_path):
    subprocess.run([sys.executable, VECTORS / "record_ring.py", tmp_path], check=True)
    recorded = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert recorded == {path.name: path.read_text() for path in VECTORS.glob("ring-*.json")}


def test_the_default_scheme_is_ring(locate):
    vector = json.loads((VECTORS / "ring-small.json").read_text())
    servers = [server["address"] for server in vector["servers"]]
    result = locate({"pools": {"main": {"servers": servers}}}, given=lines_of(vector["keys"]))
    assert column(result, 2) == [servers[index] for index in vector["keys"].values()]


HASHES = {
    "md5": lambda text: int.from_bytes(hashlib.md5(text.encode()).digest()[:4], "little"),
    "xxh3": lambda text: xxhash.xxh3_64_intdigest(text) % 2**32,
}


@pytest.mark.parametrize("name", HASHES)
@pytest.mark.parametrize("scheme, numbers", [("groupcache", range(50)), ("crc32-single", [""])])
def test_a_chosen_hash_places_points_and_keys_alike(locate, scheme, numbers, name):
    servers = [f"127.0.0.1:{port}" for port in range(1, 8)]
    points = sorted((HASHES[name](f"{n}{server}"), server) for server in servers for n in numbers)
    keys = [f"clé:{number}" for number in range(300)]
    expected = [points[bisect.bisect(points, (HASHES[name](k),)) % len(points)][1] for k in keys]

    pool = {"placement": {"scheme": scheme, "hash": name}, "servers": servers}
    assert column(locate({"pools": {"main": pool}}, *keys), 2) == expected


def test_each_key_gets_a_line_with_the_address_as_written(locate):
    config = {"pools": {"main": {"servers": [{"address": "Cache.invalid", "name": "one"}]}}}
    result = locate(config, "b", "a", "--", "-c", "b")
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout == lines_of(f"{key}\tmain\tCache.invalid" for key in "b a -c b".split())


def test_the_longest_matching_prefix_chooses_the_pool(locate):
    chance = random.Random(1)

    def word(longest):
        return "".join(chance.choices("abé", k=chance.randint(1, longest)))

    prefixes = list(dict.fromkeys(word(4) for _ in range(25)))[2:]
    pool_of = {prefix: f"pool{index}" for index, prefix in enumerate(prefixes)}
    config = {
        "routes": [{"prefix": prefix, "pool": pool} for prefix, pool in pool_of.items()],
        "default_pool": "rest",
        "pools": pools_named("rest", *pool_of.values()),
    }
    keys = [word(6) for _ in range(1000)]
    matches = [max(filter(key.startswith, prefixes), key=len, default=None) for key in keys]
    assert set(matches) == {None, *prefixes}

    result = locate(config, given=lines_of(keys))
    assert column(result, 1) == [pool_of.get(match, "rest") for match in matches]


def test_a_named_pool_overrides_the_routes(locate):
    routes = [{"prefix": "s:", "pool": "b"}]
    config = {"routes": routes, "default_pool": "a", "pools": pools_named("a", "b")}
    assert column(locate(config, "s:1"), 1) == ["b"]
    assert column(locate(config, "--pool", "a", "s:1"), 1) == ["a"]

    result = locate(config, "--pool", "c", "s:1")
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"no pool 'c'; the pools are:\n  a\n  b\n" in result.stderr


def test_a_key_with_no_pool_to_go_to_is_an_error(locate):
    listen = [{"address": f"127.0.0.1:{9 + n}", "pool": pool} for n, pool in enumerate("ab")]
    config = {"listen": listen, "pools": pools_named("a", "b")}
    for result in (locate(config, "k"), locate(config, given=b"k")):
        assert (result.returncode, result.stdout) == (1, b"")
        assert b"--pool" in result.stderr


@pytest.mark.parametrize(
    "given",
    [
        b"a\nb",
        b"a\r\nb\r\n",
        b"a\rb\r",
        b"\xef\xbb\xbfa\nb\n",
        b"\xef\xbb\xbfa\r\n\xef\xbb\xbfb\r\n",
        b"\n\na\n \t\nb\n\n",
        b"  a\t\n\tb \r\n",
    ],
)
def test_a_list_saved_any_usual_way_gives_the_same_keys(locate, given):
    result = locate(ONE_SERVER, given=given)
    assert (result.returncode, result.stderr, column(result, 0)) == (0, b"", ["a", "b"])


@pytest.mark.parametrize(
    "key, cause", [("x y", b"a space"), ("x\x1b[2J", b"control character"), ("x" * 251, b"250")]
)
def test_an_impossible_key_is_reported_and_the_others_are_located(locate, key, cause):
    keys = ["a", key, "k" * 250]
    from_input = locate(ONE_SERVER, given=lines_of(keys).replace(b"\n", b"\r\n"))
    assert b"standard input, line 2: " in from_input.stderr
    for result in (from_input, locate(ONE_SERVER, *keys)):
        assert (result.returncode, column(result, 0)) == (1, ["a", "k" * 250])
        assert cause in result.stderr
        assert b"\x1b" not in result.stderr


@pytest.mark.parametrize(
    "given, cause",
    [("a\nb\n".encode("utf-16"), b"UTF-16"), (b"x" * 10000, b"one key a line")],
    ids=["utf-16", "one long line"],
)
def test_input_that_is_no_list_of_keys_is_refused(locate, given, cause):
    result = locate(ONE_SERVER, given=given)
    assert (result.returncode, result.stdout) == (1, b"")
    assert cause in result.stderr


@pytest.mark.parametrize(
    "keys, warning",
    [
        (['"a"', '"b"'], "line 1: quotes count as part of a key"),
        (["a", "'b'"], "line 2: quotes count as part of a key"),
        (["```csv", "a", "```"], "line 1: the ``` lines are Markdown"),
        (["Key", "a"], "line 1: this looks like a heading"),
        (["sep=,", "a"], "line 1: this looks like a heading"),
        (["a,1", "b,2"], "line 1: a ',' or ';' counts as part of a key"),
        (["a", "b\u00a0"], "line 2: an invisible character"),
        (["a", "b,c", "key"], None),
    ],
)
def test_what_an_export_may_have_added_is_part_of_a_key_and_draws_a_warning(locate, keys, warning):
    result = locate(ONE_SERVER, given=lines_of(keys))
    assert (result.returncode, column(result, 0)) == (0, keys)
    said = result.stderr.decode().splitlines()
    assert [warning in line for line in said] == [True] if warning else said == []


def test_keys_stored_through_the_proxy_are_where_locate_says(cluster):
    keys = [b"key:%d" % number for number in range(200)]
    cluster.proxy.store(dict.fromkeys(keys, b"value"))
    owners = cluster.proxy.locate(keys)
    for server in cluster.servers:
        with Client(server.address) as client:
            held = set(client.get_many(keys))
        assert held == {key for key in keys if owners[key] == server.address} != set()
