"""What an operator sees of a cluster: status, the page, metrics, `proceed` and `check`."""

import json
import os
import pty
import re
import socket
import subprocess

import pytest

from harness import PATIENCE, in_background, pool, wait_until
from harness.admin import Metrics, fetch
from harness.etcd import span
from status_page import MARKUP, needs_browser, replay, rows_of, status_of, text_of
from test_status_command import document, run


def test_a_fence_that_cannot_complete_is_shown_and_ends_on_the_operators_word(rig):
    server = rig.memcached()
    members = rig.members(rig.etcd(), [server], count=1, cluster={"lease": "2s"},
                          settings={"timeout": "200ms"}, admin=rig.address())  # fmt: skip
    first, second = members[0], members.add(admin="off")
    screen = run(second, "status").stdout
    assert "cluster test: 2 members" in screen
    assert re.search(f"/{first.address} +coordinator", screen)
    assert f"/{second.address} (this proxy)" in screen
    idle = run(first, "proceed")
    assert idle.returncode == 1 and "is fencing nobody" in idle.stderr
    assert Metrics(first.config["admin"]).total("cluster_members") == 2

    second.end(9)
    server.kill()
    wait_until(lambda: document(first)["cluster"]["fencing"], "the fence")
    metrics = Metrics(first.config["admin"])
    assert metrics.total("cluster_fencing") == metrics.total("cluster_has_lease") == 1
    assert metrics.total("cluster_change_seconds") > metrics.total("cluster_leases_lost_total") == 0
    assert re.search(f"fence against .*/{second.address}", run(first, "status").stdout)

    # Neither a word about another fence counts, nor a refusal at the prompt.
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(first.config["control"])
        control.sendall(b"proceed/1 1\n")
        assert control.recv(100).startswith(b"refused the cluster has changed")
    command = [first.binary, "proceed", "-c", first.path]
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"\n")
    declined = subprocess.run(command, stdin=terminal, **options)
    os.close(keyboard)
    os.close(terminal)
    assert declined.returncode == 1 and "nothing was changed" in declined.stderr

    members.add(admin="off", listen=second.address)
    result = subprocess.run(command, stdin=subprocess.DEVNULL, **options)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(f"an earlier process of .*/{second.address}, which was", result.stdout)
    assert members.state().get("fencing") is None


def test_a_proxy_that_has_never_joined_says_so(rig):
    cluster = {"name": "test", "etcd": f"http://{rig.address()}"}
    proxy = rig.proxy(
        [rig.address()], cluster=cluster, admin=rig.address(), control=rig.address("unix")
    )
    page = fetch(proxy.config["admin"], "/readyz")
    assert page.status == 503 and re.search("has yet to get in step .*: etcd .*refused", page.text)
    screen = run(proxy, "status").stdout
    assert ": joining, up" in screen and "cluster test: out of touch" in screen
    assert "out of touch with cluster test" in run(proxy, "proceed").stderr
    metrics = Metrics(proxy.config["admin"])
    assert metrics.total("cluster_etcd_away_seconds") > metrics.total("cluster_serving") == 0


def test_there_is_nothing_to_vouch_for_without_a_cluster(rig):
    result = run(rig.proxy([rig.address()], control=rig.address("unix")), "proceed")
    assert result.returncode == 1 and "is in no cluster" in result.stderr


# A large fleet


HOSTILE = MARKUP + "\x1b[2J"


@pytest.fixture
def fleet(rig):
    """A member, and its status as if it had 299 others, of which one holds up a change."""
    [proxy] = rig.members(rig.etcd(), [rig.memcached()], count=1, admin=rig.address())
    status = status_of(proxy)
    cluster = status["cluster"]
    quiet = cluster["members"][0] | {"self": False, "coordinator": False}
    cluster["members"] += [quiet | {"name": f"quiet-{n}"} for n in range(297)]
    cluster["members"] += [quiet | {"name": "odd", "file_differs": True}]
    cluster["members"] += [quiet | {"name": HOSTILE, "awaited": True}]
    cluster["epoch"] += 1
    return proxy, status


def test_status_waits_for_the_members_and_folds_them(rig, fleet):
    proxy, status = fleet
    early = status | {"cluster": status["cluster"] | {"members": None}}
    control = rig.address("unix")
    proxy.write(json.dumps({"control": control}))

    def play(listener):
        with listener.accept()[0] as connection, connection.makefile() as requests:
            for answer, _ in zip([early, status], requests):
                connection.sendall(f"status\n{json.dumps(answer)}\n".encode())

    with socket.create_server(control, family=socket.AF_UNIX) as played:
        in_background(lambda: play(played))
        screen = run(proxy, "status").stdout
    own, awaited, odd, rest = screen.split("notes\n")[1].splitlines()
    assert "(this proxy)" in own and rest == "  and 297 in step"
    assert f"{MARKUP}\\x1b[2J" in awaited and awaited.endswith("a change waits for it")
    assert odd.endswith("its file differs")


@needs_browser
def test_the_page_folds_the_members_and_keeps_their_names_as_text(rig, fleet):
    proxy, status = fleet
    section = replay(rig, proxy, [status]).find(".//section[@id='cluster']")
    assert {name: (row["Role"], row["Notes"]) for name, row in rows_of(section).items()} == {
        status["cluster"]["member"]: ("coordinator", "–"),
        HOSTILE: ("–", "a change waits for it"),
        "odd": ("–", "its file differs"),
    }
    assert f"It waits for {HOSTILE}." in text_of(section)
    assert "And 297 in step" in text_of(section)


# mcring check --connect


@pytest.fixture
def check(rig, binary):
    def run_check(cluster, servers):
        path = rig.directory / "checked.yaml"
        config = {"listen": rig.address(), "cluster": cluster, "pools": {"main": pool(servers)}}
        path.write_text(json.dumps(config, default=str))
        command = [binary, "check", "--connect", "-c", path]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        return result.returncode, result.stdout + result.stderr

    return run_check


def test_check_compares_the_file_with_the_clusters_in_etcd(rig, check):
    etcd, (used, spare) = rig.etcd(), rig.servers(2)
    rig.members(etcd, [used], count=1)
    revision = etcd.revision()
    for name, servers, code, words in [
        ("test", [used], 0, "exists, with 1 member\ncluster test: this file has the same"),
        ("test", [used, spare], 0, "warning: this file has other servers"),
        ("tset", [spare], 0, "name` is wrong\ncluster tset: etcd has these others: test\n"),
        ("tset", [used], 1, f'the cluster "test" is running on server {used.address}'),
    ]:
        result, text = check(etcd.settings(name), servers)
        assert result == code and words in text, text
    assert etcd.revision() == revision


def test_check_fails_an_etcd_that_is_full(rig, check):
    etcd = rig.etcd(options=["--quota-backend-bytes=1"])
    result, text = check(etcd.settings(), rig.servers(1))
    assert result == 1 and "its database is full" in text, text


def test_check_names_what_keeps_a_proxy_out_of_etcd(rig, check):
    etcd, servers = rig.etcd(tls=True, login=("mcring", "secret")), rig.servers(1)
    good, dead = etcd.settings(), f"https://{rig.address()}"
    wrong = rig.directory / "wrong"
    wrong.write_text("wrong\n")
    wrong.chmod(0o600)

    def expect(code, pattern, **changes):
        result, text = check(good | changes, servers)
        assert result == code and re.search(pattern, text), text

    expect(1, f"etcd {dead}: FAILED: .*refused.*\netcd {etcd.urls[0]}: ok", etcd=[dead, *etcd.urls])
    expect(1, "FAILED: .*certificate", tls={"ca": etcd.authority.path, "server_name": "other"})
    expect(1, "FAILED: wrong user or pass", login={"user": "mcring", "password_file": wrong})
    etcd.call("auth/role/grant", name="mcring", perm={"permType": "READ", **span("/mcring/")})
    expect(1, "FAILED: permission denied for user mcring; .* write the keys under /mcring/test/")
    etcd.call("auth/role/revoke", role="mcring", **span("/mcring/"))
    own = {"permType": "READWRITE", **span("/mcring/test/")}
    etcd.call("auth/role/grant", name="mcring", perm=own)
    expect(0, "does not exist yet.*\n.*\n.*may not read all of /mcring/")
