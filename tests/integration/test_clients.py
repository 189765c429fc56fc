"""Stock clients at their defaults, through a pool of three at mcring's defaults."""

import random
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import PATIENCE, Cluster, memcached_has, wait_until
from harness.driver import RUNNERS, Driver
from harness.needs import require
from harness.resize import lifetime


class Stock(NamedTuple):
    file: str
    lacks: str = ""  # the drivers' commands that its library does not have
    prefix: str = ""  # what it puts before each key
    pause: float = 0  # the seconds for which it shuns a server that has sent SERVER_ERROR
    awaits_writes: bool = True
    needs: str = ""  # of memcached: a binary increment with an initial value takes "meta"


DJANGO = Stock("driver.py", "cas pid", ":1:")
SESSION = Stock("driver.php", "fill add multi touch cas clear pid", "memc.sess.key.")
LOCKS = SESSION._replace(prefix=SESSION.prefix + "lock.")
CLIENTS = {
    "pymemcache": Stock("driver.py", awaits_writes=False),
    "pylibmc": Stock("driver.py"),
    "pylibmc-binary": Stock("driver.py"),
    "python-memcached": Stock("driver.py"),
    "python-binary-memcached": Stock("driver.py", "touch", needs="meta"),
    "django-pymemcache": DJANGO,
    "django-pylibmc": DJANGO,
    "django-pylibmc-binary": DJANGO,
    "php": Stock("driver.php"),
    "php-binary": Stock("driver.php"),
    "php-session": SESSION,
    "php-session-text": SESSION,
    "dalli": Stock("driver.rb"),
    "perl": Stock("driver.pl", "pid"),
    "spymemcached": Stock("Driver.java", "fill", pause=2),
    "spymemcached-binary": Stock("Driver.java", "fill"),
    "gomemcache": Stock("driver.go", "fill pid"),
    "npm-memcached": Stock("driver.js", "fill", pause=30),
    "npm-memcached-retrying": Stock("driver.js", "fill", pause=0.001),
    "memjs": Stock("driver.js", "fill multi cas", needs="meta"),
}

ITEMS = {f"item-{n}": f"value-{n}" for n in range(80)}
RENEWED = {key: f"new-{value}" for key, value in ITEMS.items()}
# Clients that compress will compress this, and say so in the item's flags.
LARGE = "".join(random.Random(1).choices("abcd", k=200_000))


def case(name, file, *values):
    """Java, Go and Node.js are installed only by `./dev clients`."""
    is_slow = Path(file).suffix in (".java", ".go", ".js")
    return pytest.param(*values, id=name, marks=[pytest.mark.toolchain] * is_slow)


def default_pool(servers, **settings):
    return {"main": {"servers": [server.address for server in servers], **settings}}


@pytest.fixture
def site(rig):
    servers = rig.servers(3)
    return Cluster(rig.proxy(pools=default_pool(servers)), servers)


def store(client, stock, items):
    if "fill" in stock.lacks:
        for key, value in items.items():
            client("set", key, value)
    else:
        client("fill", *(f"{key}={value}" for key, value in items.items()))


def read(client, stock, keys):
    if "multi" in stock.lacks:
        return {key: value for key in keys if (value := client("get", key))}
    reply = client("multi", *keys)
    assert not reply.startswith("error: ")
    return dict(pair.split("=") for pair in reply.split())


def use_each_command(client, stock, proxy):
    """A write is judged by reading it back, since some clients do not wait for its reply."""
    store(client, stock, ITEMS)
    for key, value in {"large": LARGE, "count": 10, "doomed": "x"}.items():
        client("set", key, value)
    assert read(client, stock, [*ITEMS, "absent"]) == ITEMS
    assert (client("get", "large"), client("get", "absent")) == (LARGE, "")
    assert (client("incr", "count", 5), client("decr", "count", 1)) == ("15", "14")
    assert client("get", "doomed") == "x"
    client("delete", "doomed")
    assert client("get", "doomed") == ""
    if "add" not in stock.lacks:
        client("add", "once", "first")
        client("add", "once", "second")
        assert client("get", "once") == "first"
    if "cas" not in stock.lacks:
        assert client("gets", "once") == "first"
        assert [client("cas", "once", value) for value in ("won", "lost")] == ["true", "false"]
        assert client("get", "once") == "won"
    if "touch" not in stock.lacks:
        client("touch", "large", 9000)
        assert client("get", "large") == LARGE
        if memcached_has("meta"):
            assert 8900 < lifetime(proxy, f"{stock.prefix}large".encode()) < 9100
    if "clear" not in stock.lacks:
        client("clear")
        assert read(client, stock, ITEMS) == {}


def items_on(proxy, server, stock):
    owners = proxy.locate([(stock.prefix + key).encode() for key in ITEMS])
    owned = [key for key in ITEMS if owners[(stock.prefix + key).encode()] == server.address]
    assert owned
    return owned


def is_writable(proxy, key):
    return not proxy.exchange(b"touch %s 0\r\n" % key.encode()).startswith(b"SERVER_ERROR")


def add_a_server(client, stock, site, server):
    store(client, stock, ITEMS)
    assert read(client, stock, ITEMS) == ITEMS
    site.servers.append(server)
    site.proxy.reload(pools=default_pool(site.servers))
    moved = [(stock.prefix + key).encode() for key in items_on(site.proxy, server, stock)]

    def has_moved():
        assert read(client, stock, ITEMS) == ITEMS
        return len(server.fetch(moved)) == len(moved)

    if not memcached_has("move"):
        # They are read where they are, and only a new value takes them to their owner.
        assert read(client, stock, ITEMS) == ITEMS
        store(client, stock, RENEWED)
        store(client, stock, ITEMS)
    wait_until(has_moved, "the keys to move")


def kill_a_server(client, stock, proxy, server):
    lost = items_on(proxy, server, stock)
    server.kill()
    wait_until(lambda: is_writable(proxy, stock.prefix + lost[0]), "a stand-in")
    assert read(client, stock, ITEMS) == {key: ITEMS[key] for key in ITEMS if key not in lost}
    store(client, stock, RENEWED)
    assert read(client, stock, ITEMS) == RENEWED


def fail_a_write(client, stock, site, dead):
    """Shows whether a client takes one server's error for the loss of the whole proxy."""
    site.proxy.reload(pools=default_pool(site.servers, failover="none"))
    lost = items_on(site.proxy, dead, stock)
    locked_out = items_on(site.proxy, dead, LOCKS)
    kept = next(key for key in ITEMS if key not in lost + locked_out)
    wait_until(lambda: not is_writable(site.proxy, stock.prefix + lost[0]), "the stand-in to go")
    assert client("set", lost[0], "refused") != "true" or not stock.awaits_writes
    if stock.pause > PATIENCE:
        assert "not available" in client("get", kept)
        return
    if stock.pause:
        wait_until(lambda: not client("get", kept).startswith("error: "), "the client's return")
    assert client("get", kept) == RENEWED[kept]


@pytest.mark.parametrize("name", [case(name, stock.file, name) for name, stock in CLIENTS.items()])
def test_a_client_works_through_a_resize_and_a_dead_server(rig, site, name):
    stock = CLIENTS[name]
    require(*stock.needs.split())
    with Driver(stock.file, name, site.proxy.address) as client:
        use_each_command(client, stock, site.proxy)
        if "pid" not in stock.lacks:
            assert client("pid") == str(site.proxy.process.pid)
        add_a_server(client, stock, site, rig.memcached())
        kill_a_server(client, stock, site.proxy, site.servers[0])
        fail_a_write(client, stock, site, site.servers[0])


@pytest.mark.parametrize("name", ["php-session", "php-session-text"])
def test_a_php_sessions_lock_holds_while_it_moves_to_a_new_server(rig, site, name):
    proxy, servers = site
    grown = [*servers, rig.memcached()]
    session = items_on(rig.proxy(pools=default_pool(grown)), grown[3], LOCKS)[0]
    with (
        Driver(SESSION.file, name, proxy.address) as holder,
        Driver(SESSION.file, name, proxy.address) as rival,
    ):
        assert holder("set", session, "mine") == "true"
        assert holder("open", session) == "true"
        proxy.reload(pools=default_pool(grown))
        assert "Unable to clear session lock" in rival("set", session, "theirs")
        assert holder("close") == "true"
        assert rival("get", session) == "mine"


MANUAL = (Path(__file__).parents[2] / "docs/clients.md").read_text()
SUFFIXES = {"python": "py", "ruby": "rb", "perl": "pl"}
EXAMPLES = [
    case(f"{language}-{number}", file := f"example.{SUFFIXES.get(language, language)}", file, code)
    for number, (language, code) in enumerate(re.findall(r"```(\w+)\n(.*?)```", MANUAL, re.S))
    if language not in ("sh", "yaml")
]


@pytest.mark.parametrize("file, code", EXAMPLES)
def test_the_manuals_example_runs(cluster, tmp_path, file, code):
    assert "11211" in code
    assert cluster.proxy.exchange(b"flush_all\r\n") == b"OK\r\n"
    writes = sum(server.stat("cmd_set") for server in cluster.servers)
    path = tmp_path / file
    path.write_text(code.replace("11211", cluster.proxy.address.partition(":")[2]))
    command = [*RUNNERS[path.suffix], path]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE).strip() == "hello"
    assert sum(server.stat("cmd_set") for server in cluster.servers) > writes


def test_memccapable_passes_every_text_test(rig):
    host, port = rig.cluster().proxy.address.split(":")
    command = ["memccapable", "-a", "-h", host, "-p", port, "-t", str(int(PATIENCE))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (result.returncode, result.stdout.count("[pass]")) == (0, 27), result
