"""What is particular to the placement schemes, beyond the vectors of test_locate.py."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from pymemcache.client.rendezvous import RendezvousHash

from harness import PATIENCE, SANITIZER

LARGE_POOL = Path(__file__).parents[1] / "bench" / "large_pool.py"
HEAVY = {"address": "a", "weight": 1000}


@pytest.fixture
def run(binary, tmp_path):
    def run(command, placement, servers, given=""):
        pools = {"main": {"placement": placement, "servers": servers}}
        (tmp_path / "f").write_text(yaml.safe_dump({"listen": "127.0.0.1:1", "pools": pools}))
        return subprocess.run(
            [binary, command, "-c", "f"],
            input=given,
            capture_output=True,
            encoding="utf-8",
            cwd=tmp_path,
            timeout=PATIENCE,
        )

    return run


def owners(result):
    return [line.split("\t")[2] for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    "placement, servers, words",
    [
        ("libmemcached-modula", [HEAVY], "libmemcached-modula ignores weights"),
        ("spymemcached-ketama", [HEAVY | {"name": "a"}], "unless 'weighted' is true"),
        ({"scheme": "libmemcached-ketama", "ignore_weights": True}, [HEAVY], "'ignore_weights'"),
        ("twemproxy-ketama", [HEAVY, "b"], "'b' gets no keys"),
        ("libmemcached-ketama", [HEAVY, "b"], "'b' gets no keys"),
        ("dalli", [HEAVY, "b"], "'b' gets no keys"),
        ("spymemcached-ketama", ["a"], "host/ip:port"),
        ("spymemcached-ketama", ["[::1]:2"], "IPv6"),
        ("spymemcached-ketama", ["/a"], "no unix sockets"),
        ("memcached-proxy-ring", ["/a"], "no unix sockets"),
    ],
)
def test_a_pool_that_may_not_do_as_meant_draws_one_warning(run, placement, servers, words):
    result = run("check", placement, servers)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line[:11]) == (0, "warning: f:")
    assert words in line


@pytest.mark.parametrize(
    "placement, servers",
    [
        ({"scheme": "spymemcached-ketama", "weighted": True}, [HEAVY | {"name": "a/10.0.0.1:1"}]),
        ({"scheme": "spymemcached-ketama", "node_format": "libmemcached"}, ["a"]),
        ("twemproxy-modula", [{"address": f"a{n}", "weight": 10**6} for n in range(50)] + ["/b"]),
    ],
)
def test_a_sound_pool_draws_none(run, placement, servers):
    result = run("check", placement, servers)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "placement, servers, words",
    [
        ({"scheme": "memcached-proxy-ring", "omode": "ketama", "points": 3}, ["a"], "no points"),
        ("twemproxy-ketama", ["a:11211", {"address": "b", "name": "a"}], "both placed as 'a'"),
        ({"scheme": "dalli", "hash": "md5"}, ["a"], "dalli has no option 'hash'"),
        ({"scheme": "pymemcache-rendezvous", "key_type": "byte"}, ["a"], "did you mean 'bytes'?"),
        ("dalli", [HEAVY, "b", {"address": "c", "weight": 0}], "weight"),
    ],
)
def test_a_pool_that_cannot_be_placed_gets_one_error(run, placement, servers, words):
    result = run("check", placement, servers)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert words in line


@pytest.mark.parametrize("key_type, convert", [("str", str), ("bytes", str.encode)])
def test_rendezvous_agrees_with_pymemcache_at_every_length(run, key_type, convert):
    chance = random.Random(1)
    servers = [f"{'h' * length}:1" for length in range(1, 6)] + ["/run/é.sock"]
    keys = ["".join(chance.choices("ab'\"\\é€🔑", k=1 + n % 60)) for n in range(180)]
    keys += ["é" * 125, "k" * 250]
    theirs = RendezvousHash(servers)

    placement = {"scheme": "pymemcache-rendezvous", "key_type": key_type}
    result = run("locate", placement, servers, "\n".join(keys))
    assert owners(result) == [theirs.get_node(convert(key)) for key in keys]


@pytest.mark.skipif(bool(SANITIZER), reason="it only times what other tests check")
def test_the_benchmark_times_every_scheme_and_a_reload(binary):
    placement = binary.parents[1] / "tests" / "bench" / "placement"
    options = ["--mcring", binary, "--placement", placement, "--rounds=1", "--reloads=1"]
    output = subprocess.check_output([sys.executable, LARGE_POOL, *options], text=True)

    _, schemes, gets = ([row.split() for row in t.splitlines()[1:]] for t in output.split("\n\n"))
    assert {"ring", "memcached-proxy-ring"} < {row[0] for row in schemes}
    assert all(int(lookup) > 0 and int(stand_in) > 0 for _, _, lookup, stand_in in schemes)
    assert [row[:2] for row in gets] == [["quiet", "0"], ["reloading", "1"]]
