"""What `mcring check` says of good and bad files, of the examples and of the manual's own."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, pool
from harness.certificates import Authority

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "conf").glob("*.yaml"))
MANUAL = (ROOT / "docs/configuration.md").read_text()

POOL = "pools:\n  main:\n    servers: a.example\n"
TWO_POOLS = POOL + "  other:\n    servers: b.example\n"
SERVERS = "pools:\n  main:\n    servers:\n"
HEAVY = SERVERS + "    - {address: a, weight: 4097}\n"
LATER = "2099-01-01T00:00:00Z"


@pytest.fixture
def run(binary, tmp_path):
    """Runs a command on a file, with none of the variables that files here might read."""

    def run(command, path, *words):
        return subprocess.run(
            [binary, command, "-c", path, *words],
            capture_output=True,
            text=True,
            errors="replace",
            cwd=tmp_path,
            env={name: text for name, text in os.environ.items() if name.endswith("SAN_OPTIONS")},
            timeout=PATIENCE,
        )

    return run


@pytest.fixture
def check(run, tmp_path):
    def check(content):
        (tmp_path / "f").write_bytes(content.encode() if isinstance(content, str) else content)
        return run("check", "f")

    return check


def offered(result):
    return re.search("use one of: (.*)", result.stderr)[1].split(", ")


def the_error(result):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert "; " in line, "there is no remedy"
    return line


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_is_valid_with_no_warning_and_the_manual_links_it(run, path):
    result = run("check", path)
    assert (result.returncode, result.stderr) == (0, "")
    assert f"(../conf/{path.name})" in MANUAL


def test_the_full_example_is_valid_with_its_optional_lines_switched_on(check, tmp_path):
    authority = Authority(tmp_path, "ca")
    authority.issue("server")
    authority.issue("client")
    for name in "etcd", "app", "servers":
        (tmp_path / f"{name}.secret").write_text("secret\n")
    text = (ROOT / "conf/full.yaml").read_text().replace("routes: []", "routes:")
    text, count = re.subn(r"(?m)^( *)# (?=- | *[a-z_]+: )", r"\1", text)
    result = check(text + "  sessions: {servers: b.example}\n")
    assert (result.returncode, result.stderr) == (0, "")


def test_the_pools_example_keeps_sessions_apart_and_a_tag_together(run):
    keys = ["page:/home"] + [f"session:{{42}}:{part}" for part in range(20)]
    lines = run("locate", ROOT / "conf/pools.yaml", *keys).stdout.splitlines()
    page, *sessions = [tuple(line.split("\t")[1:]) for line in lines]
    assert page[0] == "pages"
    assert [pool for pool, _ in set(sessions)] == ["sessions"]


@pytest.mark.parametrize("text", re.findall(r"(?s)```yaml\n(.*?)```", MANUAL))
def test_a_file_in_the_manual_is_valid(check, text):
    result = check(text)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "text",
    [
        POOL + "zzzzz: 1",
        POOL + "limits: {zzzzz: 1}",
        POOL + "cluster: {zzzzz: 1}",
        POOL + "cluster: {login: {zzzzz: 1}}",
        POOL + "users: {app: {zzzzz: 1}}",
        POOL + "listen: {address: /a, zzzzz: 1}",
        POOL + "listen: {address: /a, tls: {zzzzz: 1}}",
        POOL + "routes: {prefix: a, pool: main, zzzzz: 1}",
        POOL + "    zzzzz: 1",
        POOL + "    tls: {zzzzz: 1}",
        POOL + "    previous: {zzzzz: 1}",
        TWO_POOLS + "    failover: {pool: main, zzzzz: 1}",
        SERVERS + "    - {address: a, zzzzz: 1}",
    ],
)
def test_the_manual_and_the_full_example_have_every_setting(check, text):
    keys = offered(check(text))
    assert [key for key in keys if not re.search(f"`{key}`|{{{key}: ", MANUAL)] == []
    assert [key for key in keys if f"{key}:" not in (ROOT / "conf/full.yaml").read_text()] == []


def test_every_scheme_has_recorded_answers_and_a_row_in_the_manual_with_its_options(check):
    schemes = offered(check(POOL + "    placement: zzzzz"))
    vectors = (ROOT / "tests/vectors/placement").glob("*.json")
    assert set(schemes) == {json.loads(path.read_text())["scheme"] for path in vectors}
    words = {*offered(check(POOL + "    placement: {scheme: groupcache, hash: zzzzz}"))}
    for scheme in schemes:
        assert f"\n| `{scheme}` |" in MANUAL
        words.update(offered(check(POOL + f"    placement: {{scheme: {scheme}, zzzzz: 1}}")))
    assert [word for word in words if f"`{word}`" not in MANUAL] == []


MISTAKES = [
    # Keys
    ("pols:\n  main: {}", "1:1", "unknown key 'pols'; did you mean 'pools'?"),
    (POOL + "    timeuot: 1s", "4:5", "did you mean 'timeout'?"),
    (POOL + "allow-flush: true", "4:1", "did you mean 'allow_flush'?"),
    (POOL + "timeout: 1s", "4:1", "it belongs to a pool"),
    (POOL + "    threads: 1", "4:5", "it belongs at the top level"),
    (POOL + "    hash_tag: ab", "4:5", "it belongs under 'placement'"),
    (POOL + "    Servers: b", "4:5", "repeated; keep either this one or that on line 3"),
    (POOL + "  main: {servers: b}", "4:3", "'main' is repeated"),
    (POOL + "threads:", "4:1", "'threads' has no value"),
    (POOL + "limits: 5", "4:9", "'limits' must be a mapping"),
    (POOL + "limits:\n  value:1MB", "5:3", "a space after each key's ':'"),
    (POOL + "routes: main", "4:9", "'routes' must be a list"),
    ("pools: [a]", "1:8", "'pools' must be a mapping by name"),
    ("threads: 1", "1:1", "has no pools"),
    (POOL + "  timeout: 1s", "4:3", "indent it under 'main'"),
    (POOL + "  placement: {scheme: ring}", "4:3", "indent it under 'main'"),
    ("pools:\n  main:\n  servers: [a]", "3:3", "indent it under 'main'"),
    ("pools:\n  servers: [a, b]\n  timeout: 1s", "2:3", "the pool has no name"),
    (POOL + "port: 11211", "4:1", "together, as in listen: 127.0.0.1:11211"),
    (POOL + "    port: 11211", "4:5", "together, as in servers: [127.0.0.1:11301]"),
    (POOL + "listen: {port: 11211}", "4:10", "together, as in address: 127.0.0.1:11211"),
    (SERVERS + "    - host: a\n      port: 1", "4:7", "together, as in address: 127.0.0.1:11301"),
    # Values
    (POOL + "    timeout: 400", "4:14", "bare number '400' is ambiguous"),
    (POOL + "    timeout: 1,5s", "4:14", "not a duration"),
    (POOL + "    timeout: 1m30s", "4:14", "one number and its unit"),
    (POOL + "    timeout: -1s", "4:14", "not a duration"),
    (POOL + "    timeout: 0s", "4:14", "from 1ms to 1h"),
    (POOL + "limits: {value: 1048576}", "4:17", "add a unit"),
    (POOL + "limits: {value: 1s}", "4:17", "not a size"),
    (POOL + "limits: {value: 1e3KB}", "4:17", "not a size"),
    (POOL + f"limits: {{memory: {'9' * 400}GB}}", "4:18", "from 64KB to 1TB"),
    (POOL + "limits: {clients: 50k}", "4:19", "digits only"),
    (POOL + "threads: 0", "4:10", "auto or a whole number from 1 to 64"),
    (POOL + "threads: 65", "4:10", "from 1 to 64"),
    (POOL + "allow_flush: maybe", "4:14", "true or false"),
    (POOL + "resolver: dns.example", "4:11", "IP address"),
    (POOL + "resolver: /a", "4:11", "IP address"),
    # Variables
    (POOL + "threads: ${UNSET}", "4:10", "UNSET is not set"),
    (POOL + "threads: ${UNSET", "4:10", "never closed"),
    (POOL + "threads: ${UNSET-1}", "4:10", "${NAME:-default}"),
    (POOL + "threads: ${A:-${B}}", "4:10", "nested"),
    (SERVERS + "    - ${UNSET:-a,b}", "4:7", "more than one address"),
    # Listeners
    (POOL + "control: a.sock\nlisten: ./a.sock", "4:10", "is also the listener"),
    (POOL + "admin: Yes", "4:8", "this is not a flag"),
    (POOL + "listen: []", "4:1", "no listeners"),
    (POOL + "listen: 11211", "4:9", "a port needs a host"),
    (POOL + "listen: proxy.example:1", "4:9", "an IP address or localhost"),
    (POOL + "listen: [127.0.0.1, localhost]", "4:21", "repeats"),
    (POOL + "listen: [0.0.0.0:1, 127.0.0.1:1]", "4:21", "overlaps '0.0.0.0:1'"),
    (POOL + "listen: {address: 127.0.0.1, mode: 600}", "4:36", "only a unix socket"),
    (POOL + "listen: {address: /a, mode: 0999}", "4:29", "octal"),
    (POOL + "listen: {pool: main}", "4:9", "has no address"),
    # Servers
    ("pools:\n  main:", "2:3", "pool 'main' has no servers"),
    (SERVERS, "3:5", "no servers"),
    ("pools:\n  main:\n    servers: ' , '", "3:5", "no servers"),
    (SERVERS + "      -127.0.0.1:1", "4:7", "put a space after each '-'"),
    (SERVERS + "      -127.0.0.1:1\n      -127.0.0.1:2", "4:7", "put a space after each '-'"),
    (SERVERS + "    -127.0.0.1:1\n    -127.0.0.1:2\n", "5:5", "put a space after the '-'"),
    (SERVERS + "      - 127.0.0.1:1\n      -127.0.0.1:2\n", "6:1", "put a space after the '-'"),
    (SERVERS + "    - 127.0.0.1:1\n     - 127.0.0.1:2", "4:7", "line up the dashes"),
    (SERVERS + "    - /a.sock\n     - /b.sock", "4:7", "line up the dashes"),
    (SERVERS + "    - 127.0.0.1:1,\n    - 127.0.0.1:2", "4:7", "remove the last character"),
    (SERVERS + "    - 127.0.0.1: 21301", "4:7", "as in 127.0.0.1:21301"),
    (POOL + "listen: 127.0.0.1: 21301", "4:18", "remove the space before the port"),
    (SERVERS + "    - 127.0.0.1:1\n      weight: 2", "5:13", "- address: HOST:PORT"),
    (SERVERS + "    - 127.0.0.1;21301", "4:7", "write ':' before the port"),
    (SERVERS + "    - a:1;127.0.0.1:2", "4:7", "more than one address"),
    (SERVERS + "    - localhost:1\n    - 127.0.0.1:1", "5:7", "repeats 'localhost:1'"),
    (SERVERS + "    - '[::ffff:127.0.0.1]:1'\n    - LocalHost.:1", "5:7", "repeats"),
    (SERVERS + "    - a.example:11211:1", "4:7", "weight"),
    (SERVERS + "    - a.example\n    - A.example:11211", "5:7", "repeats 'a.example'"),
    (SERVERS + "    - '[::1]:1'\n    - '[0::1]:1'", "5:7", "repeats"),
    (SERVERS + "    - {address: a, name: x}\n    - {address: b, name: x}", "5:26", "as 'x'"),
    (SERVERS + "    - a:1\n    - {address: b, name: 'a:1'}", "5:26", "as 'a:1'"),
    (SERVERS + "    - {address: a, weight: 0}", "4:28", "from 1 to 1000000"),
    (SERVERS + '    - {address: a, name: "x\\ny"}', "4:26", "control character"),
    (SERVERS + '    - "a\\0b"', "4:7", "NUL"),
    (SERVERS + "    - localhost", "4:7", "own listener '127.0.0.1:11211'"),
    (SERVERS + "    - 127.0.0.2:1\nlisten: 0.0.0.0:1", "4:7", "own listener"),
    (SERVERS + "    - ./a.sock\nlisten: a.sock", "4:7", "own listener"),
    # Placement
    (POOL + "    placement: rign", "4:16", "did you mean 'ring'?"),
    (POOL + "    placement: {hash: md5}", "4:17", "the scheme ring has no option 'hash'"),
    (POOL + "    placement: {scheme: groupcache, hash: fnv1a64}", "4:43", "mean 'fnv1a_64'?"),
    (POOL + "    placement: {hash_tag: {}}", "4:27", "in quotes"),
    (POOL + "    placement: {hash_tag: abc}", "4:27", "exactly 2"),
    (POOL + "    placement: {points: 0}", "4:25", "whole number"),
    (HEAVY, "2:3", "the limit is 16777216"),
    (HEAVY + "  other: {servers: b}\ndefault_pool: main", "2:3", "the limit is 16777216"),
    # TLS
    (POOL + "    tls: {server_name: 'fe80::1%1'}", "4:24", "is not a host name or an IP address"),
    # Failover
    (POOL + "    failover: yes", "4:15", "cannot be 'yes'; write next, none or {pool: NAME}"),
    (POOL + "    failover: [next]", "4:15", "cannot be a list"),
    (POOL + "    failover: ${UNSET}", "4:15", "UNSET is not set"),
    (POOL + "    failover: {}", "4:5", "has no pool"),
    (POOL + "    failover: {pool: MAIN}", "4:22", "cannot be its own spare"),
    (POOL + "    failover: {pool: spare}", "4:22", "unknown pool 'spare'"),
    (TWO_POOLS + "    failover: {pool: mian}", "6:22", "did you mean 'main'?"),
    (TWO_POOLS + "    failover: main", "6:15", "cannot be 'main'"),
    (TWO_POOLS + "    failover: {pol: main}", "6:16", "did you mean 'pool'?"),
    (POOL + "failover: none", "4:1", "it belongs to a pool"),
    (POOL + "    failover_ttl: 60", "4:19", "bare number '60' is ambiguous"),
    (POOL + "    failover_ttl: never", "4:19", "as in 60s, or off"),
    (POOL + "    failover_ttl: 500ms", "4:19", "from 1s to 30d"),
    (POOL + "    failover_ttl: 31d", "4:19", "from 1s to 30d"),
    (POOL + "    sweep_rate: 100", "4:5", "it belongs under 'limits'"),
    (POOL + "pool: main", "4:1", "did you mean 'pools'?"),
    (POOL + "limits: {journal: 1000B}", "4:19", "from 1KB to 1TB"),
    (POOL + "limits: {journal: off}", "4:19", "not a size"),
    (POOL + f"    previous: {{tls: off, until: {LATER}}}", "4:21", "has no servers to apply to"),
    # Routes
    (TWO_POOLS, "1:1", "add default_pool"),
    (TWO_POOLS + "default_pool: mian", "6:15", "did you mean 'main'?"),
    (TWO_POOLS + "routes: [{prefix: a, pool: othr}]", "6:28", "did you mean 'other'?"),
    (POOL + "routes:\n- {prefix: a, pool: main}\n- {prefix: a, pool: main}", "6:12", "line 5"),
    (POOL + "routes: [{prefix: a}]", "4:10", "has no pool"),
    (POOL + "routes: [{prefix: a b, pool: main}]", "4:19", "space"),
    (POOL + f"routes: [{{prefix: {'a' * 251}, pool: main}}]", "4:19", "250 bytes"),
    # YAML, as typed and pasted
    ("", "1:1", "empty"),
    ("# only a comment\n", "1:1", "empty"),
    ("pools:\n\tmain:", "2:1", "replace the tabs"),
    (POOL + "listen: [::1]:1", "4:10", "IPv6 address in quotes"),
    (POOL + "listen: [${A}]", "4:11", "${...} in quotes"),
    (POOL + "routes:\n- prefix: a:\n  pool: main", "5:12", "ends in ':' in quotes"),
    (POOL + "routes: [{prefix: \u201ca\u201d, pool: main}]", "4:19", "curly quotes"),
    (POOL + "routes: [{prefix: a\u00a0, pool: main}]", "4:19", "non-breaking"),
    (POOL + "routes: [{prefix: a\u200b, pool: main}]", "4:19", "invisible"),
    (POOL.replace("  ", "\u00a0\u00a0"), "2:1", "non-breaking"),
    (POOL.replace("\n", "\n\ufeff", 1), "2:1", "byte order mark"),
    (POOL + "\ufeff# note\nthreads: 1", "4:1", "byte order mark"),
    (POOL + "limits:\n  line:\u00a01MB\n  value: 1MB", "6:8", "non-breaking"),
    (POOL + "threads:\u00a01\n\n# note\nlimits:", "6:1", "non-breaking"),
    ("```yaml\n" + POOL + "```", "1:1", "Markdown"),
    (POOL.encode() + b"# caf\xe9 \n", "4:7", "save the file as UTF-8"),
    (POOL + "---\n" + POOL, "4:1", "second YAML document"),
    (POOL + "limits: !include x", "4:9", "tags"),
    (POOL + "    <<: {}\n    <<: {}", "5:5", "the key '<<' is repeated"),
    (POOL + "    <<: x", "4:9", "merges only mappings"),
    ("pools: &a {main: *a}", "1:8", "alias contains itself"),
    ("pools: &a {<<: *a}", "1:8", "alias contains itself"),
]


@pytest.mark.parametrize("text, position, words", MISTAKES, ids=[case[2] for case in MISTAKES])
def test_one_mistake_gives_one_error_at_its_place(check, text, position, words):
    error = the_error(check(text))
    assert error.startswith(f"f:{position}: ")
    assert words in error


def test_every_error_is_reported_once_and_in_file_order(check):
    result = check(
        "threads: many\n"
        "listen: ${UNSET}\n"
        "pools:\n"
        "  a: &a {timeout: 5, servers: [x, x]}\n"
        "  b: *a\n"
        "default_pool: c\n"
    )
    positions = [line.split(" ")[0] for line in result.stderr.splitlines()]
    assert positions == ["f:1:10:", "f:2:9:", "f:4:19:", "f:4:35:", "f:6:15:"]


def test_a_flood_of_errors_ends_in_a_count(check):
    lines = check(POOL + "".join(f"key{n}: 1\n" for n in range(1500))).stderr.splitlines()
    assert len(lines) == 1001
    assert lines[-1].startswith("f: 500 more problems")


@pytest.mark.parametrize(
    "text, warning",
    [
        (SERVERS + "    - {address: a, weight: 2}\n    placement: groupcache", "4:28: the scheme"),
        (TWO_POOLS + "default_pool: main", "4:3: no key can reach pool 'other'"),
        (POOL + "routes: [{prefix: a*, pool: main}]", "4:19: the '*'"),
        (POOL + "routes: {prefix: a, pool: main}\nlisten: {address: /a, pool: main}", "4:1: the r"),
        (POOL + "limits: {value: 2MB, memory: 1MB}", "4:17: a value this large"),
        (POOL + "    rollout: 1m\n    handover: off", "4:14: 'rollout' does nothing"),
        (POOL + "    rollout: 3m", "4:14: 'rollout' is longer than 'sweep_after'"),
    ],
)
def test_a_setting_with_no_effect_draws_a_warning(check, text, warning):
    result = check(text)
    (line,) = result.stderr.splitlines()
    assert line.startswith("warning: f:" + warning)
    assert result.returncode == 0


@pytest.mark.parametrize(
    "text",
    [
        POOL + "limits: {memory: 1MB}",
        POOL + "    failover: NONE\n    failover_ttl: Off\nlimits: {journal: 1KB}",
        POOL + "    failover: off\n    failover_ttl: 30d",
        POOL + "    rollout: 2m",
        POOL + "    rollout: 3m\n    sweep_after: off",
        POOL + "    rollout: 3m\n    handover: 2m",
        POOL + "    tls: yes\nadmin: no\ncontrol: None",
        POOL + "    tls: {server_name: '::1'}",
        POOL.replace("main", "servers"),
        SERVERS + "    - localhost:1\n    - 127.0.0.1:2\n    - 127.0.0.2:1",
        POOL + "listen: [0.0.0.0, '[::]']",
        SERVERS + "    - {address: a, weight: 4096}",
        TWO_POOLS.replace("b.example", "a.example") + "routes: {prefix: a, pool: other}",
    ],
)
def test_a_file_at_the_edge_of_a_rule_is_valid(check, text):
    result = check(text)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_spare_pool_is_reachable_and_is_not_the_default(check, run):
    result = check(TWO_POOLS + "    failover: {pool: Main}")
    assert (result.returncode, result.stderr) == (0, "")
    assert run("locate", "f", "k").stdout == "k\tother\tb.example\n"


def test_a_reload_names_each_change_of_failover(rig):
    main, spare = [rig.address()], [rig.address()]
    proxy = rig.proxy(pools={"main": pool(main), "spare": pool(spare)}, default_pool="main")

    def reload(limits, **settings):
        pools = {"main": pool(main, **settings), "spare": pool(spare)}
        return proxy.reload(pools=pools, limits=limits)

    logged = reload({"journal": "1MB"}, failover={"pool": "spare"}, failover_ttl="off")
    assert "pool main: failover next -> pool spare" in logged
    assert "pool main: failover_ttl 1m -> off" in logged
    assert "limits.journal 32MB -> 1MB" in logged
    logged = reload({"journal": "1024KB"}, failover="next", failover_ttl="90s")
    assert "failover pool spare -> next" in logged
    assert "failover_ttl off -> 90s" in logged
    assert "journal" not in logged


SAVED_FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines with tabs": lambda text: text.replace("\n", " \n\t\n\t# note\n").encode(),
    "indented": lambda text: re.sub("(?m)^", "  ", text).encode(),
    "document marks": lambda text: f"---\n{text}...\n".encode(),
    "capital keys": lambda text: re.sub(r"pools:|servers:|hash_tag:", upper, text).encode(),
    "padded quotes": lambda text: re.sub(r'"(.*?)"', r"' \1 '", text).encode(),
}


def upper(match):
    return match[0].upper()


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_places_keys_alike_however_it_was_saved(run, tmp_path, form):
    clean = ROOT / "conf/pools.yaml"
    (tmp_path / "f").write_bytes(SAVED_FORMS[form](clean.read_text()))
    keys = [f"{prefix}:{{{n}}}" for prefix in ("page", "session") for n in range(20)]
    result = run("locate", "f", *keys)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == run("locate", clean, *keys).stdout


def many_servers(count):
    servers = ",".join(f"cache-{n}.example" for n in range(count))
    return f"pools:\n  main:\n    placement: {{points: 1}}\n    servers: {servers}\n"


def test_a_pool_may_have_as_many_servers_as_the_limit(check):
    assert "10000 servers" in check(many_servers(10000)).stdout


TOO_MUCH = {
    "10000 or fewer": lambda: many_servers(10001),
    "larger than 4MB": lambda: POOL + "#" * (4 << 20),
    "more than 32 deep": lambda: "[" * 1000000,
    "more than 1000 anchors": lambda: "".join(f"- &a{n} x\n" for n in range(100000)),
    "the file has more than 250000": lambda: "[" + "a," * 300000 + "]",
    "with its aliases": lambda: "- &a0 x\n"
    + "".join(f"- &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(20)),
    "with its aliases and variables": lambda: f"- &a {'x,' * 100000}x\n" + "- *a\n" * 1000,
}


@pytest.mark.parametrize("words", TOO_MUCH)
def test_a_file_past_a_limit_is_refused(check, words):
    assert words in the_error(check(TOO_MUCH[words]()))


@pytest.mark.parametrize(
    "make, words",
    [(os.mkdir, "a directory"), (os.mkfifo, "a pipe"), (lambda path: None, "No such file")],
)
def test_what_is_not_a_file_is_refused_without_waiting(run, tmp_path, make, words):
    make(tmp_path / "f")
    error = the_error(run("check", "f"))
    assert error.startswith("f: ")
    assert words in error


def test_a_value_that_expands_past_the_limit_is_refused(binary, tmp_path):
    (tmp_path / "f").write_text(POOL + "threads: " + "${A}" * 50)
    command, environment = [binary, "check", "-c", tmp_path / "f"], os.environ | {"A": "a" * 10**5}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "expands to more than 4MB" in the_error(result)
