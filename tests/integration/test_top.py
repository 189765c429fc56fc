"""`mcring top`, and the control socket that it samples through."""

import base64
import json
import os
import pty
import re
import select
import socket
import stat
import subprocess
import termios
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from harness import PATIENCE, SANITIZER, accepts, pool, storage, wait_until
from harness.admin import fetch

VIEWERS_MAX = 4
PICKS_MAX = 4096


def start(rig, **config):
    return rig.proxy(rig.servers(1), control=rig.address("unix"), **config)


@contextmanager
def viewing(proxy, *options, seconds=0.1, stdout=subprocess.PIPE):
    command = [proxy.binary, "top", "-c", proxy.path, f"--seconds={seconds}", *options]
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True) as viewer:
        try:
            yield viewer
        finally:
            viewer.kill()


def top(proxy, *options):
    with viewing(proxy, *options) as viewer:
        output, errors = viewer.communicate(timeout=PATIENCE)
    return viewer.returncode, output, errors


def watch(proxy, requests, *options, seconds=0.1):
    """What `top` prints while two clients repeat the requests."""
    clients = [proxy.connect(), proxy.connect()]

    def has_ended():
        for client in clients:
            client.send(requests + b"mn\r\n")
            while client.reply() != b"MN\r\n":
                pass
        return viewer.poll() is not None

    with viewing(proxy, *options, seconds=seconds) as viewer:
        wait_until(has_ended, "top to end")
        output, errors = viewer.communicate()
    assert (viewer.returncode, errors) == (0, "")
    return output


def report_on(proxy, requests, *options, at_least=100):
    """A report that counted so many requests. A slow machine gets a longer sample."""
    for seconds in 0.2, 1, 5:
        report = json.loads(watch(proxy, requests, "--json", *options, seconds=seconds))
        if report["total"]["requests_per_second"] * seconds >= at_least:
            return report
    pytest.fail("too few requests were sampled")


def names(rows):
    return [row.get("key", row.get("prefix")) for row in rows]


def long_viewer(proxy):
    """A connection that asks for the longest sample."""
    viewer = proxy.connect(proxy.config["control"])
    viewer.send(b"top/1 60000\n")
    return viewer


@pytest.mark.threaded
def test_a_hot_key_and_a_rare_large_one_stand_out_of_a_bounded_sample(rig):
    proxy = start(rig, threads=2)
    proxy.store({b"user:hot": b"v", b"blob:large": b"x" * 200_000})
    batch = b"".join(b"get user:hot page:%d page:a%d page:b%d\r\n" % (n, n, n) for n in range(500))
    report = report_on(proxy, batch + b"get blob:large\r\n", at_least=3 * PICKS_MAX)

    total = report["total"]
    assert PICKS_MAX / 4 < total["samples"] <= 2 * PICKS_MAX
    hot, large = report["keys_by_requests"][0], report["keys_by_bytes"][0]
    assert (hot["key"], large["key"]) == ("user:hot", "blob:large")
    assert hot["requests_per_second"] == pytest.approx(total["requests_per_second"] / 4, rel=0.25)
    assert large["read_bytes_per_second"] == pytest.approx(total["read_bytes_per_second"], rel=0.01)
    assert names(report["prefixes_by_requests"]) == ["page:", "user:", "blob:"]
    assert names(report["prefixes_by_bytes"]) == ["blob:", "user:"]


@pytest.mark.needs("meta")
def test_bytes_are_those_of_the_values_read_and_written(rig):
    proxy = start(rig)
    proxy.store({b"got": b"x" * 10, b"meta-got": b"x" * 20})
    requests = b"get got absent\r\nmg meta-got v\r\nms meta-set 3\r\nabc\r\ndelete gone\r\n"
    report = report_on(proxy, 20 * (requests + storage(b"set", b"x" * 7, tail=b" noreply")))
    assert {
        row["key"]: tuple(
            round(row[f"{way}_bytes_per_second"] / row["requests_per_second"])
            for way in ("read", "written")
        )
        for row in report["keys_by_requests"]
    } == {
        "got": (10, 0), "meta-got": (20, 0), "set": (0, 7), "meta-set": (0, 3),
        "absent": (0, 0), "gone": (0, 0),
    }  # fmt: skip


def test_prefixes_follow_the_depth_and_tables_the_limit(rig):
    proxy = start(rig)
    requests = b"get my_app:user:1 my_app:user:2:a /img/a/b.png sess_9 plain\r\n" * 20
    for depth, expected in [
        (1, {"my_app:", "/img/", "sess_", ""}),
        (2, {"my_app:user:", "/img/a/", "sess_", ""}),
    ]:
        report = report_on(proxy, requests, f"--depth={depth}", "--limit=4")
        assert set(names(report["prefixes_by_requests"])) == expected
        assert len(report["keys_by_requests"]) == 4


def test_keys_stay_text_and_reach_neither_the_log_nor_the_admin_pages(rig):
    proxy = start(rig, admin=rig.address())
    key = b"secret\x1b[2J\x00\r\n \\\x7f\xff\xc2\x9b\xe2\x80\xae" + "é".encode()
    shown = r"secret\x1b[2J\x00\x0d\x0a\x20\x5c\x7f\xff\xc2\x9b\xe2\x80\xaeé"
    requests = b"mg %s b\r\n" % base64.b64encode(key) * 100
    assert names(report_on(proxy, requests)["keys_by_requests"]) == [shown]
    table = wait_until(lambda: re.search(r"(?m)\d  (secret.*)$", watch(proxy, requests)), "a row")
    assert table[1] == shown

    long_viewer(proxy)
    proxy.exchange(requests)
    pages = [fetch(proxy.config["admin"], path).text for path in ("/", "/metrics", "/status.json")]
    assert "secret" not in "".join(pages + proxy.log())


def test_requests_from_before_the_look_are_not_kept(rig):
    proxy = start(rig)
    report_on(proxy, b"get key\r\n" * 100)
    assert top(proxy) == (0, "No requests in 0.1 s.\n", "")


def test_on_a_terminal_it_refreshes_and_fits(rig):
    proxy = start(rig)
    keys = [b"%d:%s" % (n, b"k" * 200) for n in range(30)]
    proxy.store(dict.fromkeys(keys, b"v" * 2000))
    shown = bytearray()
    with ExitStack() as stack:
        screen, terminal = (stack.enter_context(open(end, "rb", 0)) for end in pty.openpty())
        termios.tcsetwinsize(terminal, (24, 80))
        viewer = stack.enter_context(viewing(proxy, stdout=terminal))

        def second_busy_frame():
            proxy.fetch(keys)
            if select.select([screen], [], [], 0)[0]:
                shown.extend(screen.read(1 << 16))
            return [frame for frame in shown.split(b"\033[H\033[J")[1:-1] if b"kkk" in frame][1:]

        lines = wait_until(second_busy_frame, "two reports")[0].decode().splitlines()
        proxy.reload(control=rig.address("unix"))
        termios.tcflush(screen, termios.TCIFLUSH)
        assert viewer.wait(PATIENCE) == 1
    assert 20 <= len(lines) < 24
    assert max(map(len, lines)) <= 80


def test_a_terminal_that_has_no_size_gets_whole_keys(rig):
    proxy = start(rig)
    key, shown = b"k" * 60, bytearray()
    with ExitStack() as stack:
        screen, terminal = (stack.enter_context(open(end, "rb", 0)) for end in pty.openpty())
        stack.enter_context(viewing(proxy, stdout=terminal))

        def shows_key():
            proxy.fetch([key])
            if select.select([screen], [], [], 0)[0]:
                shown.extend(screen.read(1 << 16))
            return key in shown

        wait_until(shows_key, "the key")


@pytest.mark.long
def test_a_proxy_that_does_not_answer_is_given_up_on(rig):
    proxy = start(rig)
    proxy.freeze()
    status, _, errors = top(proxy)
    proxy.thaw()
    assert status == 1 and "does not answer" in errors


@pytest.mark.threaded
def test_one_viewer_too_many_is_refused_until_another_leaves(rig):
    proxy = start(rig, threads=2)
    viewers = [long_viewer(proxy) for _ in range(VIEWERS_MAX)]
    status, _, errors = top(proxy)
    assert status == 1 and "too many `mcring top`" in errors
    viewers[0].close()
    wait_until(lambda: top(proxy)[0] == 0, "a free place")
    # The others are still being sampled for when the proxy stops.
    proxy.connect().set(b"key", b"v")
    proxy.process.terminate()
    assert proxy.wait() == 0
    assert not os.path.exists(proxy.config["control"])


def test_the_environment_can_name_the_file(rig):
    proxy = start(rig)
    command = [proxy.binary, "top", "--seconds=0.1"]
    environment = {**os.environ, "MCRING_CONFIG": str(proxy.path)}
    assert subprocess.check_output(command, env=environment, timeout=PATIENCE).startswith(b"No req")


def test_only_the_control_setting_has_to_be_valid(rig):
    proxy = start(rig)
    main = pool(["${UNSET}"], tls={"ca": "absent.pem"})
    proxy.config = {**proxy.config, "pools": {"main": main}}
    proxy.write()
    assert top(proxy) == (0, "No requests in 0.1 s.\n", "")


@pytest.mark.parametrize(
    "answers, message",
    [
        # After a close with no answer it asks once more, as an upgrade may be the cause.
        ([b"", b""], "the proxy closed"),
        ([b"ERROR\r\n"], "is not mcring's control socket"),
        ([b"", b"ERROR\r\n"], "is not mcring's control socket"),
        ([b"workers 1\ncut short"], "the proxy closed"),
    ],
)
def test_a_socket_that_gives_no_sample_is_named(rig, answers, message):
    control, path = rig.address("unix"), rig.directory / "top.yaml"
    path.write_text(f"control: {control}")
    with socket.create_server(control, family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        with viewing(SimpleNamespace(binary=rig.binary, path=path)) as viewer:
            for answer in answers:
                with listener.accept()[0] as connection:
                    connection.recv(100)
                    connection.sendall(answer)
            assert message in viewer.communicate(timeout=PATIENCE)[1]
            assert viewer.returncode == 1


def test_a_socket_that_it_may_not_use_is_named(rig):
    proxy = start(rig)
    os.chmod(proxy.config["control"], 0)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*unprivileged, proxy.binary, "top", "-c", proxy.path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and "no permission to use" in result.stderr


def test_a_viewer_that_asks_again_is_closed(rig):
    proxy = start(rig)
    viewer = long_viewer(proxy)
    assert top(proxy)[0] == 0
    viewer.send(b"top/1 1\n")
    assert viewer.rest() == b""


@pytest.mark.skipif(SANITIZER is not None, reason="it waits two seconds")
def test_a_viewer_that_asks_nothing_is_closed(rig):
    proxy = start(rig)
    assert proxy.connect(proxy.config["control"]).rest() == b""


def test_an_unknown_request_is_refused(rig):
    proxy = start(rig)
    for request in b"stats\r\n", b"top/1 60001\n", b"x" * 1024:
        viewer = proxy.connect(proxy.config["control"])
        viewer.send(request)
        assert viewer.rest().startswith(b"refused ")
    assert top(proxy)[0] == 0


@pytest.mark.threaded
def test_reloads_open_move_and_close_a_socket_for_its_owner_alone(rig):
    proxy = rig.proxy([rig.address()], wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    assert re.search("has no `control`.* ./control.sock.*/dev/shm/mcring.sock", top(proxy)[2])
    first, second = rig.address("unix"), rig.address("unix")
    proxy.config["control"] = first
    proxy.write()
    assert f"no proxy is listening on {first}" in top(proxy)[2]

    proxy.reload()
    assert stat.S_IMODE(os.stat(first).st_mode) == 0o600
    viewer = long_viewer(proxy)
    assert top(proxy)[0] == 0
    proxy.reload(control=second)
    assert viewer.rest() == b"" and not os.path.exists(first)
    assert top(proxy)[0] == 0
    proxy.reload(control="off")
    assert not os.path.exists(second)


def test_a_failed_reload_leaves_the_socket_where_it_was(rig):
    proxy = start(rig)
    working = proxy.config
    unused, occupied = rig.address("unix"), rig.directory / "notes"
    occupied.write_text("kept")
    for changes, cause in [
        ({"control": "./notes"}, "cannot open the control socket.*is not a socket"),
        ({"control": str(rig.directory)}, "cannot open the control socket.*is not a socket"),
        ({"listen": "./notes"}, "cannot listen.*is not a socket"),
        ({"control": unused, "listen": rig.memcached().address}, "already in use"),
    ]:
        proxy.config = {**working, **changes}
        proxy.write()
        assert re.search(f"(?s){cause}.*reload failed", proxy.hang_up())
        assert accepts(working["control"]) and not os.path.exists(unused)
    assert occupied.read_text() == "kept"


def test_a_socket_is_taken_over_from_a_dead_proxy_but_not_from_a_live_one(rig):
    first = start(rig)
    control = first.config["control"]
    second = rig.launch({"pools": {"main": pool([rig.address()])}, "control": control})
    assert second.wait() == 1 and top(first)[0] == 0
    first.process.kill()
    first.wait()
    assert top(rig.proxy([rig.address()], control=control))[0] == 0


@pytest.mark.parametrize(
    "settings, options, status, message",
    [
        ("control: 127.0.0.1:9151", "-c FILE", 1, "`control` is a unix socket"),
        ("control: ${UNSET}", "-c FILE", 1, "UNSET is not set"),
        ("controll: a.sock", "-c FILE", 1, "did you mean 'control'?"),
        ("control: FILE/a.sock", "-c FILE", 1, "cannot connect to FILE/a.sock: Not a directory"),
        ("", "", 2, "give -c FILE"),
        ("", "-c FILE --seconds 61", 2, "--seconds takes a number from 0.1 to 60"),
        ("", "-c FILE --seconds nan", 2, "--seconds takes a number from 0.1 to 60"),
        ("", "-c FILE --limit 0", 2, "--limit takes a whole number"),
        ("", "-c FILE --depth x", 2, "--depth takes a whole number"),
    ],
)
def test_mistakes_are_named(binary, tmp_path, settings, options, status, message):
    (tmp_path / "FILE").write_text(f"pools: {{main: {{servers: a.example}}}}\n{settings}\n")
    command = [binary, "top", *options.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == status and message in result.stderr


def test_clients_are_named_by_host_or_by_process(rig):
    local = rig.address("unix")
    proxy = start(rig, listen=[rig.address(), local])
    rows = report_on(proxy, b"get k\r\n" * 20, "--clients")["clients_by_requests"]
    assert [row["client"] for row in rows] == ["127.0.0.1"]
    proxy.address = local
    report = report_on(proxy, storage(b"k", b"value") * 20, "--clients")
    assert [row["client"] for row in report["clients_by_bytes"]] == [f"pid:{os.getpid()}"]
    assert "keys_by_requests" not in report
