"""Real clients fill a pool directly. mcring then finds every key, and `detect` finds the scheme."""

import json
import subprocess
from pathlib import Path

import memcache
import pylibmc
import pymemcache
import pytest
import yaml
from harness import PATIENCE, pool
from harness.needs import require
from harness.twemproxy import running_twemproxy

SCRIPTS = Path(__file__).with_name("clients")
KEYS = [f"{kind}:{{{n}}}:{n * n}" for n in range(100) for kind in ("user", "cart", "page")]
EQUAL, UNEQUAL = (1, 1, 1), (1, 3, 2)


# Each writer stores every key as its own value, given a list of (host, port, weight).


def with_pylibmc(**behaviors):
    def write(rig, servers):
        client = pylibmc.Client(["%s:%d:%d" % server for server in servers], behaviors=behaviors)
        assert client.set_multi({key: key.encode() for key in KEYS}) == []
        client.disconnect_all()

    return write


def with_pymemcache(key_type=str, **options):
    def write(rig, servers):
        client = pymemcache.HashClient([server[:2] for server in servers], **options)
        items = {key.encode() if key_type is bytes else key: key for key in KEYS}
        assert client.set_many(items, noreply=False) == []
        client.close()

    return write


def with_python_memcached(rig, servers):
    listed = [(f"{host}:{port}", weight) for host, port, weight in servers]
    client = memcache.Client(listed, socket_timeout=PATIENCE)
    assert client.set_multi({key: key.encode() for key in KEYS}) == []
    client.disconnect_all()


def with_script(program, script, **settings):
    def write(rig, servers):
        job = json.dumps({"servers": servers, "keys": KEYS, **settings})
        command = [program, SCRIPTS / script]
        subprocess.run(command, input=job, text=True, timeout=PATIENCE, check=True)

    return write


def with_php(servers_first=False, **options):
    return with_script("php", "store.php", options=options, servers_first=servers_first)


def with_dalli(**options):
    return with_script("ruby", "store.rb", options=options)


def with_twemproxy(**settings):
    def write(rig, servers):
        listed = ["%s:%d:%d" % server for server in servers]
        with running_twemproxy(rig, listed, **settings) as front:
            front.store({key.encode(): key.encode() for key in KEYS})

    return write


def case(name, write, scheme, weights=EQUAL, prefix="", **options):
    return pytest.param(write, {"scheme": scheme, **options}, weights, prefix, id=name)


MODULA, KETAMA = "libmemcached-modula", "libmemcached-ketama"
WEIGHTED, RENDEZVOUS = "libmemcached-ketama-weighted", "pymemcache-rendezvous"
CASES = [
    case("pylibmc", with_pylibmc(), MODULA),
    case("pylibmc-crc", with_pylibmc(hash="crc"), MODULA, hash="crc32"),
    case("pylibmc-ketama", with_pylibmc(ketama=True), KETAMA),
    case("pylibmc-consistent", with_pylibmc(distribution="consistent"), KETAMA),
    case("pylibmc-ketama-md5", with_pylibmc(ketama=True, hash="md5"), KETAMA, hash="md5"),
    case("pylibmc-ketama-weights", with_pylibmc(ketama=True), KETAMA, UNEQUAL),
    case("pylibmc-weighted", with_pylibmc(ketama_weighted=True), WEIGHTED, UNEQUAL),
    case("pymemcache", with_pymemcache(), RENDEZVOUS),
    case("pymemcache-bytes", with_pymemcache(bytes), RENDEZVOUS, key_type="bytes"),
    case(
        "pymemcache-prefix",
        with_pymemcache(key_prefix=b"app:"),
        RENDEZVOUS,
        prefix="app:",
        unhashed_prefix="app:",
    ),
    case("python-memcached", with_python_memcached, "python-memcached", UNEQUAL),
    case("php", with_php(), MODULA),
    case("php-consistent", with_php(OPT_DISTRIBUTION="DISTRIBUTION_CONSISTENT"), KETAMA),
    case("php-weights", with_php(OPT_DISTRIBUTION="DISTRIBUTION_CONSISTENT"), KETAMA, UNEQUAL),
    case(
        "php-weights-first",
        with_php(OPT_DISTRIBUTION="DISTRIBUTION_CONSISTENT", servers_first=True),
        KETAMA,
        UNEQUAL,
        ignore_weights=True,
    ),
    case("php-libketama", with_php(OPT_LIBKETAMA_COMPATIBLE=True), WEIGHTED, UNEQUAL),
    case("php-prefix", with_php(OPT_PREFIX_KEY="app"), MODULA, prefix="app", unhashed_prefix="app"),
    case("dalli", with_dalli(), "dalli"),
    case("dalli-namespace", with_dalli(namespace="app"), "dalli", UNEQUAL, prefix="app:"),
    case("twemproxy", with_twemproxy(), "twemproxy-ketama"),
    case(
        "twemproxy-modula",
        with_twemproxy(distribution="modula", hash="murmur", hash_tag="{}"),
        "twemproxy-modula",
        UNEQUAL,
        hash="murmur",
        hash_tag="{}",
    ),
]


@pytest.mark.parametrize("write, placement, weights, prefix", CASES)
def test_a_warm_pool_stays_warm(rig, write, placement, weights, prefix):
    servers = list(zip(rig.servers(3), weights))
    write(rig, [("127.0.0.1", server.port, weight) for server, weight in servers])
    items = {(prefix + key).encode(): key.encode() for key in KEYS}
    listed = [{"address": server.address, "weight": weight} for server, weight in servers]

    by_hand = rig.proxy(pools={"main": pool(listed, placement=placement)})
    assert by_hand.fetch(list(items)) == items

    require("dump")
    # `detect` gets the servers and nothing else, and the default placement misses most keys.
    unaware = rig.proxy(listed)
    assert len(unaware.fetch(list(items))) < 0.6 * len(items)
    command = [rig.binary, "detect", "-c", unaware.path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and "own placement" in result.stderr, result
    rows = [line.split() for line in result.stdout.splitlines()]
    assert placement["scheme"] in [row[3] for row in rows if row[:2] == ["#", "100.0%"]]
    unaware.reload(pools={"main": pool(**yaml.safe_load(result.stdout)["pools"]["main"])})
    assert unaware.fetch(list(items)) == items
