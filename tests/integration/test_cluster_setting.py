"""What `mcring check` and a reload say of `cluster`, and that they never show a password."""

import subprocess

import pytest

from harness import PATIENCE

POOL = "pools:\n  main:\n    servers: a.example\n"
NAMED = POOL + "cluster:\n  name: c\n"
CLUSTER = NAMED + "  etcd: http://a\n"
SECRET = "hunter2"


@pytest.fixture
def note(binary, tmp_path):
    """The exit status for a file, and the one line that is said of it."""

    def note(text):
        (tmp_path / "f").write_text(text)
        result = subprocess.run(
            [binary, "check", "-c", tmp_path / "f"],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        (line,) = result.stderr.splitlines()
        assert "; " in line and SECRET not in line + result.stdout
        return result.returncode, line

    return note


@pytest.mark.parametrize(
    "text, words",
    [
        (NAMED, "'cluster' has no etcd"),
        (POOL + "cluster: {etcd: 'http://a'}", "'cluster' has no name"),
        (POOL + "cluster: {name: a/b, etcd: 'http://a'}", "use only ASCII letters"),
        (NAMED + "  etcd: []", "has 0 URLs"),
        (NAMED + "  etcd: {a: b}", "is one URL"),
        (NAMED + "  etcd: a:2379", "put http:// or https:// before"),
        (NAMED + "  etcd: grpc://a", "neither http nor https"),
        (NAMED + "  etcd: http://", "bad URL"),
        (NAMED + "  etcd: http://a:0", "the port is not a number"),
        (NAMED + "  etcd: http://a/v3", "has no path"),
        (NAMED + "  etcd: http://a http://b", "separate them by commas"),
        (NAMED + f"  etcd: http://u:{SECRET}@a", "move them to 'login'"),
        (CLUSTER + "  lease: 1s", "from 2s to 5m"),
        (CLUSTER + "  tls: true", "write https://, or remove 'tls'"),
        (NAMED + "  etcd: https://a\n  tls: off", "write http://, or remove 'tls'"),
        (CLUSTER + "  user: u", "it belongs under 'login'"),
        (CLUSTER + "  login: {user: u}", "has no password"),
        (CLUSTER + f"  login: {{password: {SECRET}}}", "has no user"),
        (CLUSTER + f"  login: u:{SECRET}", "must be a mapping"),
        (CLUSTER + f"  login: {{user: u, password: {SECRET}, password_file: p}}", "keep one"),
        (CLUSTER + "  login: {user: u, password_file: absent}", "cannot read"),
        (CLUSTER + "  login: {user: u, password_file: .}", "is not a file"),
        (CLUSTER + f"  login: {{user: u, pasword: {SECRET}}}", "did you mean 'password'?"),
        (CLUSTER + f"  login: {{user: u, password:{SECRET}}}", "unknown key"),
        (CLUSTER + f"  login: {{user: u, password: a,{SECRET}}}", "in quotes"),
        (CLUSTER + f"  login: {{user: u, password: 'a${{{SECRET}}}'}}", "write $${"),
        (CLUSTER + f"  login: {{user: u, password: '${{{SECRET}!}}'}}", "write $${"),
        (CLUSTER + "  login: {user: u, password: '${UNSET_ONE}'}", "UNSET_ONE is not set"),
        (CLUSTER + f"  login: {{user: u, password: *{SECRET}}}", "invalid YAML"),
        (CLUSTER + f"  login: {{user: u, password: !{SECRET} }}", "in quotes"),
    ],
)
def test_a_mistake_gets_one_error_with_its_remedy(note, text, words):
    status, line = note(text)
    assert status == 1 and words in line


@pytest.mark.parametrize(
    "content, words",
    [
        (b"\r\n", "is empty"),
        (f"u\n{SECRET}\n".encode(), "a second line"),
        (SECRET.encode("utf-16"), "is not UTF-8"),
        (SECRET.encode() * 2000, "is longer than"),
    ],
    ids=["empty", "lines", "utf-16", "long"],
)
def test_a_password_file_must_be_one_line_of_text(note, tmp_path, content, words):
    (tmp_path / "p").write_bytes(content)
    status, line = note(CLUSTER + "  login: {user: u, password_file: p}")
    assert status == 1 and words in line


@pytest.mark.parametrize(
    "setting, words", [("rollout: 5m", "ignores 'rollout'"), ("timeout: 2s", "may be expelled")]
)
def test_a_pool_that_does_not_suit_a_cluster_draws_a_warning(note, setting, words):
    status, line = note(f"{POOL}    {setting}\ncluster: {{name: c, etcd: 'http://a'}}")
    assert status == 0 and words in line


def test_a_reload_names_what_it_applies_and_warns_of_the_rest(rig):
    def cluster(password="before", **changes):
        login = {"user": "u", "password": password}
        return {"name": "c", "etcd": url, "lease": "5m", "login": login, **changes}

    url, other = f"http://{rig.address()}", f"http://{rig.address()}"
    proxy = rig.proxy(rig.servers(1), cluster=cluster())
    assert "reloaded: cluster.login has a new password" in proxy.reload(cluster=cluster(SECRET))
    said = proxy.reload(cluster=cluster(SECRET, name="d", lease="4m", etcd=other))
    assert f"reloaded: cluster.etcd {url} -> {other}" in said
    assert "`cluster.name` takes a restart" in said and "`cluster.lease` takes a restart" in said
    said = proxy.reload(cluster="off")
    assert "turning `cluster` off takes a restart" in said and "nothing changed" in said
    assert SECRET not in "".join(proxy.log())


def test_a_reload_does_not_join_a_cluster(rig):
    cluster = {"name": "c", "etcd": f"http://{rig.address()}"}
    assert "turning `cluster` on takes" in rig.proxy(rig.servers(1)).reload(cluster=cluster)
