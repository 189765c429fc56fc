"""`mcring detect`, on pools that a proxy filled. test_adoption.py has the real clients."""

import re
import subprocess
import uuid

import pytest
import yaml
from harness import PATIENCE, Client, in_background, pool, wait_until

KEYS = [b"%d-key" % (n * 7919) for n in range(400)]


def run(rig, *arguments):
    command = [rig.binary, "detect", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)


def config_file(rig, servers, **settings):
    path = rig.directory / f"{uuid.uuid4()}.yaml"
    path.write_text(yaml.safe_dump({"pools": {"main": pool(servers, **settings)}}))
    return path


def detect(rig, servers, **settings):
    return run(rig, "-c", config_file(rig, servers, **settings))


def fill(rig, servers, placement, keys=KEYS):
    rig.proxy(pools={"main": pool(servers, placement=placement)}).store(dict.fromkeys(keys, b"v"))


def found(result):
    return yaml.safe_load(result.stdout)["pools"]["main"]


def rows(result):
    table = re.findall(r"^# +([\d.]+)% +([\d.]+)%  (.*)", result.stdout, re.MULTILINE)
    return [(float(share), float(chance), name) for share, chance, name in table]


def own_share(result):
    return float(re.search(r"^# The file's own .* explains ([\d.]+)%", result.stdout, re.M)[1])


def addresses(servers):
    return ",".join(server.address for server in servers)


def assert_adopts(rig, result, keys=KEYS):
    """What was printed, saved as it is, makes a proxy that finds every key."""
    proxy = rig.proxy([rig.address()])
    proxy.write(f"listen: {proxy.address}\nthreads: 1\n{result.stdout}    timeout: 60s\n")
    assert "reloaded: " in proxy.hang_up()
    assert len(proxy.fetch(keys)) == len(keys)


@pytest.mark.needs("dump")
def test_it_names_the_placement_beside_what_chance_gives_and_changes_nothing(rig):
    servers = rig.servers(3)
    placement = {"scheme": "groupcache", "hash": "murmur", "points": 160}
    fill(rig, servers, placement)
    counters = ["curr_items", "cmd_get", "cmd_set", "cmd_touch", "cmd_flush"]
    before = [server.stat(name) for server in servers for name in counters]

    result = run(rig, "-s", addresses(servers))

    assert [server.stat(name) for server in servers for name in counters] == before
    assert (result.returncode, result.stderr) == (0, "") and "file's own" not in result.stdout
    assert "on 400 keys from 3 of 3 servers" in result.stdout
    (share, chance, name), second = rows(result)[:2]
    assert share == 100 and 33 <= chance < 45 and name.startswith("groupcache (")
    assert second[0] < 70
    assert found(result)["placement"] == placement
    assert_adopts(rig, result)


@pytest.mark.parametrize(
    "form, option",
    [
        (b"%d:{user%d}", {"hash_tag": "{}"}),
        (b"shop:v2:%d-%d", {"unhashed_prefix": "shop:v2:"}),
        (b'a"\\#:%d-%d', {"unhashed_prefix": 'a"\\#:'}),
        (b"${A}%d-%d", {"unhashed_prefix": "$${A}"}),
        ("%d-é%%+${%d".encode(), {}),
    ],
    ids=["tag", "prefix", "punctuation", "variable", "encoded"],
)
@pytest.mark.needs("dump")
def test_it_finds_which_part_of_a_key_is_hashed(rig, form, option):
    servers = rig.servers(3)
    keys = [form % (n, n // 2) for n in range(400)]
    fill(rig, servers, {"scheme": "ring", **option}, keys)

    result = run(rig, "-s", addresses(servers))

    assert result.returncode == 0 and found(result)["placement"] == {"scheme": "ring", **option}
    assert_adopts(rig, result, keys)


@pytest.mark.needs("dump")
def test_a_ring_past_the_limit_is_not_tried(rig):
    servers = rig.servers(2)
    heavy = [{"address": server.address, "weight": 10**6} for server in servers]
    keys = ["é%d".encode() % n for n in range(400)]
    fill(rig, heavy, "gomemcache", keys)
    result = detect(rig, heavy, placement="gomemcache")
    assert result.returncode == 0 and found(result)["placement"] == {"scheme": "gomemcache"}


@pytest.mark.parametrize(
    "placement",
    [
        {"scheme": "ring", "hash_tag": "{}"},
        {"scheme": "ring", "hash_tag": "[]", "unhashed_prefix": "absent:"},
        {"scheme": "libmemcached-ketama", "ignore_weights": True},
    ],
    ids=["tag", "prefix", "flag"],
)
@pytest.mark.needs("dump")
def test_the_placement_of_the_file_wins_a_tie_with_all_its_options(rig, placement):
    servers = rig.servers(3)
    fill(rig, servers, placement)

    result = detect(rig, servers, placement=placement)

    assert found(result)["placement"] == placement
    assert (result.returncode, result.stderr, own_share(result)) == (0, "", 100)


@pytest.mark.needs("dump")
def test_a_file_with_the_wrong_scheme_fails_and_keeps_its_tag(rig):
    servers = rig.servers(3)
    fill(rig, servers, "dalli")
    placement = {"scheme": "ring", "hash_tag": "{}"}
    hits = len(rig.proxy(pools={"main": pool(servers, placement=placement)}).fetch(KEYS))

    result = detect(rig, servers, placement=placement)

    assert own_share(result) == 1000 * hits // len(KEYS) / 10
    assert result.returncode == 1 and "the file's own placement" in result.stderr
    assert found(result)["placement"] == {"scheme": "dalli", "hash_tag": "{}"}


@pytest.mark.parametrize("strays, share, status", [(20, 95, 0), (21, 94.7, 1)])
@pytest.mark.needs("dump")
def test_the_file_must_explain_95_percent(rig, strays, share, status):
    servers = rig.servers(2)
    fill(rig, servers, "ring")
    for key in list(servers[0].fetch(KEYS))[:strays]:
        with Client(servers[0].address) as client:
            client.send(b"delete %s\r\n" % key)
            assert client.line() == b"DELETED\r\n"
        servers[1].store({key: b"v"})

    result = detect(rig, servers)

    assert (own_share(result), result.returncode) == (share, status)


@pytest.mark.parametrize("form", ["127.0.0.1:{port}", "[::1]:{port}", "/run/a#b.sock"])
@pytest.mark.needs("dump")
def test_the_address_to_listen_on_is_written_out(rig, form):
    servers = rig.servers(2)
    fill(rig, servers, "ring")
    address = form.format(port=rig.ports.take())

    result = run(rig, "-s", addresses(servers), "-l", address)

    assert result.returncode == 0 and yaml.safe_load(result.stdout)["listen"] == address


def test_an_address_to_listen_on_that_cannot_work_is_refused(rig):
    servers = rig.servers(2)
    for address in ("127.0.0.1:99999", servers[0].address, b"/run/\xff.sock"):
        result = run(rig, "-s", addresses(servers), "-l", address)

        assert (result.returncode, result.stdout) == (1, "")
        assert "listen" in result.stderr


@pytest.mark.needs("dump")
def test_values_are_quoted_only_where_they_need_it(rig):
    names = ["plain", "no", "0660", "line\u2028break"]
    servers = [{"address": s.address, "name": name} for s, name in zip(rig.servers(4), names)]
    fill(rig, servers, "ring")

    result = detect(rig, servers)

    assert "name: plain\n" in result.stdout and found(result)["servers"] == servers
    assert_adopts(rig, result)


@pytest.mark.needs("dump")
def test_it_works_out_the_order_of_the_servers(rig):
    given = rig.servers(7)
    servers = given[3:] + given[2::-1]
    fill(rig, servers, "libmemcached-modula")

    result = detect(rig, given, placement="libmemcached-modula")

    assert result.returncode == 1 and own_share(result) < 50
    assert rows(result)[0][2] == "libmemcached-modula, in another order"
    assert found(result)["servers"] == [server.address for server in servers]


@pytest.mark.parametrize("used, given", [("localhost", "127.0.0.1"), ("127.0.0.1", "localhost")])
@pytest.mark.needs("dump")
def test_it_tries_another_way_to_write_the_hosts(rig, used, given):
    ports = [server.port for server in rig.servers(3)]
    fill(rig, [f"{used}:{port}" for port in ports], "ring")

    result = detect(rig, [f"{given}:{port}" for port in ports])

    assert found(result)["servers"] == [f"{used}:{port}" for port in ports]


@pytest.mark.needs("dump")
def test_a_file_gives_names_and_weights_and_a_pool_is_chosen(rig):
    servers = [
        {"address": rig.memcached(rig.address("unix")).address, "name": f'"{n}": #', "weight": n}
        for n in (1, 2, 3)
    ]
    fill(rig, servers, "twemproxy-ketama")
    path = rig.directory / "two.yaml"
    pools = {"other": pool([rig.address()]), "main": pool(servers)}
    path.write_text(yaml.safe_dump({"pools": pools, "default_pool": "other"}))

    unchosen = run(rig, "-c", path)
    assert unchosen.returncode == 1 and "--pool" in unchosen.stderr
    assert_adopts(rig, run(rig, "-c", path, "--pool", "main"))


@pytest.mark.needs("dump")
def test_it_says_when_nothing_fits_and_gives_no_configuration(rig):
    servers = rig.servers(3)
    fill(rig, [{"address": s.address, "name": f"secret-{s.port}"} for s in servers], "ring")

    result = detect(rig, servers)

    assert result.returncode == 1 and yaml.safe_load(result.stdout) is None
    assert own_share(result) < 70
    assert "no placement fits:" in result.stderr and "names and weights" in result.stderr


@pytest.mark.needs("dump")
def test_a_fit_in_part_is_shown_and_fails(rig):
    servers = rig.servers(3)
    fill(rig, [{"address": servers[0].address, "weight": 2}, *servers[1:]], "ring")

    result = detect(rig, servers)

    assert result.returncode == 1 and "no placement fits well" in result.stderr
    assert 70 < rows(result)[0][0] < 95 and found(result)["placement"] == {"scheme": "ring"}


@pytest.mark.parametrize(
    "shares, message",
    [
        ([[], []], "holds no keys"),
        ([KEYS[:5], KEYS[5:9]], "too small: 9 of the 50"),
        ([KEYS, []], "only one server gave keys"),
        ([KEYS, KEYS], "on several servers"),
        ([KEYS], "the same with one server"),
        ([[b"{%d}%d" % (tag, n) for n in range(100)] for tag in (1, 2)], "too few tags"),
    ],
    ids=["empty", "few", "lopsided", "replicated", "alone", "two-tags"],
)
@pytest.mark.needs("dump")
def test_it_does_not_guess_from_keys_that_tell_nothing(rig, shares, message):
    servers = rig.servers(len(shares))
    for server, keys in zip(servers, shares):
        server.store(dict.fromkeys(keys, b"v"))

    result = detect(rig, servers)

    assert result.returncode == 1 and message in result.stderr
    assert yaml.safe_load(result.stdout) is None
    assert ("The file's own" in result.stdout) == (len(shares) > 1 and any(shares))


@pytest.mark.needs("dump")
def test_a_weak_hash_that_happens_to_part_two_tags_is_no_proof(rig):
    servers = rig.servers(2)
    for tag, server in enumerate(servers, 1):
        server.store({b"{%d}%d" % (tag, n): b"v" for n in range(100)})
    # With these names, twemproxy-ketama explains every key without a tag.
    names = ["127.0.0.1:20104", "127.0.0.1:20105"]
    named = [{"address": s.address, "name": name} for s, name in zip(servers, names)]

    result = detect(rig, named)

    assert "too few tags" in result.stderr and yaml.safe_load(result.stdout) is None


@pytest.mark.needs("dump")
def test_a_dead_server_is_named_and_the_others_still_tell(rig):
    servers = rig.servers(3)
    fill(rig, servers, "ring")
    servers[1].kill()

    result = detect(rig, servers)

    assert result.returncode == 1 and found(result)["placement"] == {"scheme": "ring"}
    assert f"server {servers[1].address}: the connection was refused" in result.stderr


def test_servers_that_will_not_list_their_keys_each_get_a_remedy(rig):
    disabled = rig.memcached(options=["-o", "no_lru_crawler,no_lru_maintainer"])
    forbidden = rig.memcached(options=["-X"])
    proxy = rig.proxy([forbidden])

    result = detect(rig, [disabled, forbidden, proxy])

    assert (result.returncode, result.stdout) == (1, "")
    for line, remedy in zip(result.stderr.splitlines(), ["lru_crawler enable", "-X", "a proxy"]):
        assert remedy in line
    assert "no server gave any keys" in result.stderr


def test_a_frozen_server_is_given_up_on(rig):
    frozen = rig.memcached()
    frozen.freeze()

    result = detect(rig, [frozen, rig.address()], timeout="50ms")

    assert result.returncode == 1 and f"{frozen.address}: no answer within 50 ms" in result.stderr


@pytest.mark.parametrize(
    "replies, message",
    [
        ([b"BUSY currently processing crawler request\r\n", b"END\r\n"], "holds no keys"),
        ([b"key=a exp=-1 la=1\nkey=b exp=-1"], "it hung up before the end"),
        ([b"\x1b[2J\r\n"], r"'\x1b[2J' is no list of keys"),
    ],
    ids=["busy-once", "cut-short", "garbage"],
)
def test_a_listing_that_goes_wrong(rig, replies, message):
    server = rig.scripted()
    running = in_background(detect, rig, [server, rig.address()])
    for reply in replies:
        while (request := server.next_request()).line == b"quit\r\n":
            request.hang_up()
        assert request.line == b"lru_crawler metadump hash\r\n"
        request.answer(reply)
        request.hang_up()

    assert f"server {server.address}" in running.result(PATIENCE).stderr
    assert message in running.result().stderr


def test_a_crawler_that_stays_busy_is_given_up_on(rig):
    busy = rig.scripted()
    path = config_file(rig, [busy, rig.address()], timeout="500ms")
    running = in_background(run, rig, "-c", path)

    def answer_until_done():
        if not busy.is_idle():
            busy.next_request().answer(b"BUSY\r\n")
        return running.done()

    wait_until(answer_until_done, "detect to give up")
    assert "its crawler is busy" in running.result().stderr


@pytest.mark.needs("dump")
def test_it_takes_a_bounded_sample_of_a_full_server_and_frees_its_crawler(rig):
    servers = rig.servers(2)
    fill(rig, servers, "ring", [b"%d" % n for n in range(20_000)])

    result = detect(rig, servers)

    assert result.returncode == 0 and "on 3000 keys" in result.stdout

    def can_list():
        with Client(servers[1].address) as client:
            client.send(b"lru_crawler metadump hash\r\n")
            while (line := client.line()).startswith((b"OK", b"key=")):
                pass
            return line == b"END\r\n"

    wait_until(can_list, "the crawler to be free")


@pytest.mark.parametrize("name", ["null", "eu: #1"])
@pytest.mark.needs("dump")
def test_the_name_of_the_pool_stays_text(rig, name):
    servers = rig.servers(2)
    fill(rig, servers, {"scheme": "dalli"})
    path = rig.directory / "named.yaml"
    path.write_text(yaml.safe_dump({"pools": {name: pool(servers)}}))

    result = run(rig, "-c", path)

    assert list(yaml.safe_load(result.stdout)["pools"]) == [name]
