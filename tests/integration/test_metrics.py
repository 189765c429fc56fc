"""/metrics after known traffic, and the rules, dashboard and manual that name its metrics."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from harness import PATIENCE, in_background, pool, storage, wait_until
from harness.admin import Metrics
from harness.zones import zoned

ROOT = Path(__file__).parents[2]
RULES = ROOT / "conf/prometheus/alerts.yml"
DASHBOARD = ROOT / "conf/grafana/mcring.json"
MANUAL = ROOT / "docs/operations.md"


def start(rig, servers=(), **config):
    return rig.proxy(servers, admin=rig.address(), **config)


def scrape(proxy):
    return Metrics(proxy.config["admin"])


def wait_for_metric(proxy, name, label, expected, **wanted):
    wait_until(lambda: scrape(proxy).by(name, label, **wanted) == expected, f"{name}: {expected}")


def promtool(*arguments, text=""):
    result = subprocess.run(
        ["promtool", *arguments], input=text, capture_output=True, text=True, timeout=3 * PATIENCE
    )
    assert result.returncode == 0, result.stdout + result.stderr


# Requests


@pytest.mark.needs("meta")
def test_keys_are_counted_by_pool_command_and_outcome(rig):
    main, sessions = rig.servers(2)
    proxy = start(
        rig,
        pools={"main": pool([main]), "sessions": pool([sessions])},
        routes=[{"prefix": "s:", "pool": "sessions"}],
    )
    proxy.exchange(
        storage(b"secret", b"x")
        + storage(b"s:secret", b"x", tail=b" noreply")
        + storage(b"secret", b"x", b"add")
        + b"get secret secret2 secret3 s:secret\r\n"
        + b"mg secret v\r\nmg secret2 v q\r\nincr secret 1\r\ndelete s:secret2\r\n"
        + b"version\r\nflush_all\r\n"
    )
    metrics = scrape(proxy)

    assert {
        (labels.get("pool"), labels["command"], labels["outcome"]): value
        for labels, value in metrics.series("requests_total")
        if value
    } == {
        ("main", "set", "hit"): 1,
        ("main", "add", "other"): 1,
        ("main", "get", "hit"): 1,
        ("main", "get", "miss"): 2,
        ("main", "mg", "hit"): 1,
        ("main", "mg", "miss"): 1,
        ("main", "incr", "error"): 1,
        ("sessions", "set", "hit"): 1,
        ("sessions", "get", "hit"): 1,
        ("sessions", "delete", "miss"): 1,
        (None, "flush_all", "other"): 1,
    }
    assert metrics.by("server_reads_total", "outcome", pool="main") == {"hit": 2, "miss": 3}
    assert metrics.by("server_writes_total", "outcome", pool="sessions") == {"hit": 1, "miss": 1}
    assert metrics.by("request_duration_seconds_count", "pool") == {"main": 8, "sessions": 3, "": 1}
    assert "secret" not in metrics.text
    promtool("check", "metrics", text=metrics.text)


@pytest.mark.threaded
def test_each_servers_counts_are_its_own_and_add_up_over_workers(rig):
    servers = rig.servers(3)
    proxy = start(rig, servers, threads=3)
    keys = [b"key%d" % n for n in range(300)]
    proxy.store(dict.fromkeys(keys[:200], b"x"))
    readers = [in_background(proxy.connect().get_many, keys) for _ in range(6)]
    scrape(proxy)
    assert [len(reader.result(PATIENCE)) for reader in readers] == [200] * 6
    metrics = scrape(proxy)

    assert metrics.by("requests_total", "outcome", command="get") == {"hit": 1200, "miss": 600}
    assert metrics.total("worker_threads") == 3
    for server in servers:
        hits, misses, sets = map(server.stat, ["get_hits", "get_misses", "cmd_set"])
        at = {"server": server.address}
        assert metrics.by("server_reads_total", "outcome", **at) == {"hit": hits, "miss": misses}
        assert metrics.total("server_writes_total", **at) == sets
        assert metrics.total("server_request_duration_seconds_count", **at) == hits + misses + sets


def test_bytes_are_counted_on_both_sides(rig):
    proxy = start(rig, [rig.memcached()])
    requests = b"get absent\r\n" + storage(b"k", b"x" * 100_000) + b"get k absent\r\n"
    replies = proxy.exchange(requests)
    version = proxy.exchange(b"version\r\n")
    metrics = scrape(proxy)
    assert metrics.total("client_received_bytes_total") == len(requests + b"version\r\n")
    assert metrics.total("client_sent_bytes_total") == len(replies + version)

    def server_bytes_of_a_round():
        before = scrape(proxy)
        proxy.exchange(requests)
        after = scrape(proxy)
        names = "server_sent_bytes_total", "server_received_bytes_total"
        return [after.total(name) - before.total(name) for name in names]

    exact = [len(requests), len(replies)]
    wait_until(lambda: server_bytes_of_a_round() == exact, "a round that no probe falls in")


@pytest.mark.parametrize("name", ["request_duration_seconds", "server_request_duration_seconds"])
def test_a_reply_falls_in_the_bucket_of_its_delay(rig, name):
    server = rig.scripted()
    proxy = start(rig, [server])
    client = proxy.connect()
    began = time.monotonic()
    client.send(b"get k\r\n")
    request = server.next_request()
    arrived = time.monotonic()
    wait_until(lambda: time.monotonic() > arrived + 0.03, "the reply to be late")
    request.answer(b"END\r\n")
    assert client.reply() == b"END\r\n"
    elapsed = time.monotonic() - began
    metrics = scrape(proxy)

    delay = metrics.total(f"{name}_sum", pool="main")
    assert 0.029 < delay <= elapsed
    buckets = {float(at["le"]): n for at, n in metrics.series(f"{name}_bucket", pool="main")}
    bounds = [(64 << n) / 1e6 for n in range(17)] + [float("inf")]
    assert buckets == {bound: delay <= bound for bound in bounds}


# Errors


@pytest.mark.parametrize(
    "cause, sent",
    [
        ("malformed", b"incr k many\r\n"),
        ("value_too_large", storage(b"k", b"x" * 2000)),
        ("line_too_long", b"get" + b" k" * 2000),
        ("wrong_protocol", b"GET / HTTP/1.1\r\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_clients_errors_are_counted_by_cause(rig, cause, sent):
    proxy = start(rig, [rig.memcached()], limits={"value": "1KB", "line": "1KB"})
    proxy.exchange(sent)
    assert scrape(proxy).by("client_errors_total", "cause") == {cause: 1}


@pytest.mark.parametrize(
    "cause, misbehave",
    [
        ("timeout", lambda request: None),
        ("broken", lambda request: request.hang_up()),
        ("bad_reply", lambda request: request.answer(b"STORED\r\n")),
    ],
)
def test_a_servers_errors_are_counted_by_cause(rig, cause, misbehave):
    server = rig.scripted()
    timeout = "200ms" if cause == "timeout" else "60s"
    proxy = start(rig, pools={"main": pool([server], timeout=timeout)})
    client = proxy.connect()
    client.send(b"get k\r\n")
    misbehave(server.next_request())
    assert client.reply() == b"END\r\n"
    metrics = scrape(proxy)
    assert metrics.by("server_errors_total", "cause").keys() == {cause}
    assert metrics.by("requests_total", "outcome") == {"failed": 1}
    assert metrics.total("request_duration_seconds_count") == 0


def test_a_servers_state_follows_its_death_and_return(rig):
    steady, shaky = rig.servers(2)
    proxy = start(rig, pools={"main": pool([steady, shaky], failover="none")})
    [key] = proxy.keys_on(shaky)
    shaky.kill()
    wait_for_metric(proxy, "server_state", "server", {shaky.address: 1}, state="out")
    proxy.fetch([key])
    metrics = scrape(proxy)
    assert metrics.by("server_state", "server", state="up") == {steady.address: 1}
    assert metrics.by("server_errors_total", "server", cause="refused").keys() == {shaky.address}
    assert metrics.by("server_reads_total", "server", outcome="failed") == {shaky.address: 1}
    assert metrics.total("failovers_total") == 0

    shaky.start()
    wait_for_metric(proxy, "server_state", "state", {"up": 2})
    assert scrape(proxy).by("server_outages_total", "server") == {shaky.address: 1}


def test_a_server_is_failing_until_a_probe_decides(rig):
    relay = rig.relay(rig.scripted())
    proxy = start(rig, [relay])
    client = proxy.connect()
    client.send(b"get k\r\n")
    request = relay.server.next_request()
    relay.stall(b"version")
    request.hang_up()
    assert client.reply() == b"END\r\n"
    assert scrape(proxy).by("server_state", "state") == {"failing": 1}
    wait_until(lambda: relay.is_holding(b"version"), "the probe")
    relay.release()
    wait_for_metric(proxy, "server_state", "state", {"up": 1})
    assert scrape(proxy).total("server_outages_total") == 0


def start_with_one_out(rig, **config):
    """The second server is out, with its items intact. Another pool lists both again."""
    stand_in, owner = rig.memcached(), rig.relay(rig.memcached())
    pools = {name: pool([stand_in, owner]) for name in ("main", "other")}
    proxy = start(rig, pools=pools, default_pool="main", **config)
    proxy.store({proxy.keys_on(owner)[0]: b"old"})
    owner.close()
    wait_for_metric(proxy, "server_state", "server", {owner.address: 2}, state="out")
    return proxy, stand_in, owner


@pytest.mark.threaded
def test_failovers_and_journals_are_counted_once_and_journals_empty_on_return(rig):
    proxy, stand_in, owner = start_with_one_out(rig, threads=2)
    moved = proxy.keys_on(owner, 10)
    proxy.store(dict.fromkeys(moved[:7] + proxy.keys_on(stand_in, 5), b"x"))
    proxy.fetch(moved)
    metrics = scrape(proxy)
    assert metrics.series("failovers_total") == [({"pool": "main"}, 17), ({"pool": "other"}, 0)]
    assert metrics.by("server_stale_keys", "server") == {owner.address: 7}
    assert metrics.by("server_guest_keys", "server") == {stand_in.address: 7}
    assert metrics.total("server_purge_pending") == 0
    assert 14 * 50 < metrics.total("journal_bytes") < 14 * 100
    assert metrics.total("journal_limit_bytes") == 32 << 20

    rig.memcached(owner.address)
    wait_for_metric(proxy, "journal_bytes", "", {})
    metrics = scrape(proxy)
    assert metrics.total("server_stale_keys") == metrics.total("server_guest_keys") == 0


@pytest.mark.needs("dump")
def test_a_full_journal_shows_as_a_pending_purge(rig):
    proxy, _, owner = start_with_one_out(rig, limits={"journal": "1KB"})
    proxy.store(dict.fromkeys(proxy.keys_on(owner, 100), b"x"))
    metrics = scrape(proxy)
    assert metrics.total("server_purge_pending", server=owner.address) == 1
    assert metrics.total("journal_bytes") <= 2 * metrics.total("journal_limit_bytes") == 2048

    rig.memcached(owner.address)
    wait_for_metric(proxy, "server_purge_pending", "server", {})


@pytest.mark.threaded
def test_a_server_is_up_again_whichever_worker_hears_from_it(rig):
    server = rig.memcached()
    proxy = start(rig, [server], threads=2)
    first, second = proxy.connect(), proxy.connect()
    server.kill()
    first.get_many([b"key"])
    assert scrape(proxy).by("server_state", "state") != {"up": 1}

    server.start()
    wait_until(lambda: second.ask(storage(b"key", b"x")) == b"STORED\r\n", "the server's return")
    assert scrape(proxy).by("server_state", "state") == {"up": 1}


def test_a_name_that_does_not_resolve_has_a_state(rig):
    proxy = start(rig, ["absent.test:11211"], resolver=rig.dns({}).address)
    proxy.fetch([b"k"])
    metrics = scrape(proxy)
    assert metrics.by("server_state", "state", server="absent.test:11211") == {"unresolved": 1}
    assert metrics.by("requests_total", "outcome", pool="main") == {"failed": 1}


def test_a_server_that_has_gone_from_dns_is_leaving(rig):
    kept = rig.memcached()
    gone = rig.memcached(f"127.0.0.2:{kept.port}")
    dns = rig.dns({"cache.test": ["127.0.0.1", "127.0.0.2"]})
    proxy = start(rig, [{"discover": f"cache.test:{kept.port}"}], resolver=dns.address)
    wait_for_metric(proxy, "server_state", "state", {"up": 2})
    dns.publish({"cache.test": ["127.0.0.1"]})
    wait_for_metric(proxy, "server_state", "server", {gone.address: 1}, state="leaving")
    assert scrape(proxy).by("server_state", "state") == {"up": 1, "leaving": 1}


# The process


def test_connections_are_counted_against_their_limit(rig):
    proxy = start(rig, [rig.address()], limits={"clients": 2})
    clients = [proxy.connect() for _ in range(3)]
    assert b"Too many" in clients[2].rest()
    clients[0].close()
    wait_until(lambda: scrape(proxy).total("clients") == 1, "the client to be gone")
    metrics = scrape(proxy)
    assert metrics.total("clients_limit") == 2
    assert metrics.total("clients_accepted_total") == 2
    assert metrics.total("clients_rejected_total") == 1


def test_buffered_memory_follows_an_upload_to_its_limit(rig):
    proxy = start(rig, [rig.address()], limits={"memory": "4MB"})
    client = proxy.connect()
    client.send(b"set k 0 0 2000000\r\n" + b"x" * 1_900_000)
    wait_until(lambda: scrape(proxy).total("buffered_bytes") >= 1_900_000, "the upload to show")
    client.close()
    wait_until(lambda: scrape(proxy).total("buffered_bytes") < 500_000, "the upload to be freed")

    proxy.exchange(storage(b"k", b"x" * 8_000_000))
    metrics = scrape(proxy)
    assert metrics.by("client_errors_total", "cause") == {"memory": 1}
    assert metrics.total("buffered_limit_bytes") == 4 << 20


def test_reloads_are_counted_and_the_last_one_is_judged(rig):
    def reloads():
        names = ["reloads_applied_total", "reloads_failed_total", "last_reload_successful"]
        return list(map(scrape(proxy).total, names))

    began = int(time.time()) - 1
    proxy = start(rig, [rig.address()])
    assert reloads() == [0, 0, 1]
    assert scrape(proxy).total("last_reload_timestamp_seconds") == 0
    proxy.write("pools: [")
    proxy.hang_up()
    assert reloads() == [0, 1, 0]
    proxy.reload()
    assert reloads() == [1, 1, 1]
    for name in "start_time_seconds", "last_reload_timestamp_seconds":
        assert began <= scrape(proxy).total(name) <= time.time()


def test_a_reload_keeps_counts_and_drops_a_removed_servers_series(rig):
    kept, removed, added = rig.servers(3)
    proxy = start(rig, [kept, removed])
    proxy.fetch(proxy.keys_on(kept, 3) + proxy.keys_on(removed, 2))
    proxy.reload_servers([added, kept])
    metrics = scrape(proxy)
    assert metrics.by("requests_total", "pool") == {"main": 5}
    assert metrics.by("server_reads_total", "server") == {kept.address: 3}
    assert metrics.by("server_state", "server") == {kept.address: 1, added.address: 1}


# Labels


def test_a_server_that_is_listed_twice_is_counted_once(rig):
    address = rig.memcached().address
    twice = [{"address": address, "name": name} for name in "ab"]
    proxy = start(rig, pools={"main": pool(twice), "other": pool([address])}, default_pool="main")
    proxy.fetch([b"key%d" % n for n in range(20)])
    metrics = scrape(proxy)
    assert metrics.by("server_reads_total", "name") == {"a": 20}
    assert metrics.by("server_state", "name") == {"a": 1, "b": 1, "": 1}


def test_names_stay_text(rig):
    name = 'a"} 1 \\n\\",le="<b>&amp;%s é\u2028\\'
    socket = str(Path(rig.address("unix")).with_name("<a\\b>.sock"))
    proxy = start(rig, pools={name: pool([{"address": socket, "name": name}])})
    wait_for_metric(proxy, "server_state", "state", {"out": 1})
    metrics = scrape(proxy)
    assert metrics.series("server_state", state="out") == [
        ({"pool": name, "server": socket, "name": name, "state": "out"}, 1)
    ]
    promtool("check", "metrics", text=metrics.text)


def test_a_name_that_is_not_utf8_does_not_spoil_the_page(rig):
    server = {"address": rig.address(), "name": "${NAME}"}
    proxy = start(rig, [server], wrapper=["env", b"NAME=caf\xe9"])
    metrics = scrape(proxy)
    assert metrics.by("server_state", "name") == {"caf\\xe9": 1}
    promtool("check", "metrics", text=metrics.text)


# What is shipped for Prometheus and Grafana


def test_alerts_fire_when_they_should_and_only_then():
    tests = RULES.with_name("alerts_test.yml")
    promtool("test", "rules", tests)
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(
        re.findall(r"alertname: (\w+)", tests.read_text())
    )


def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert queries
    rules = [
        {"record": f"query{n}", "expr": query.replace("$__rate_interval", "1m")}
        for n, query in enumerate(queries)
    ]
    path = tmp_path / "rules.yml"
    path.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", path)


def test_every_metric_that_is_named_exists_and_every_one_is_in_the_manual(rig):
    def named_in(path):
        return set(re.findall(r"\b(?:mcring|process)_\w+", path.read_text()))

    # Some have samples only during a handover, for zones, or in a cluster.
    proxy = start(rig, pools={"main": zoned({"a": [rig.address()]})})
    proxy.reload(pools={"main": zoned({"a": [rig.address()]})})
    [member] = rig.members(rig.etcd(), rig.servers(1), count=1, admin=rig.address())
    pages = [scrape(proxy).text, scrape(member).text]
    for page in pages:
        promtool("check", "metrics", text=page)
    families = set(re.findall(r"^# TYPE (\w+)", pages[0], re.M))
    samples = set(re.findall(r"^\w+", "".join(pages), re.M))
    for path in RULES, DASHBOARD:
        assert named_in(path) and named_in(path) <= samples, path
    assert families <= named_in(MANUAL) <= families | samples
    for alert in re.findall(r"alert: (\w+)", RULES.read_text()):
        assert f"`{alert}`" in MANUAL.read_text()
