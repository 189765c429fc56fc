"""`mcring ping`."""

import json
import os
import subprocess

from harness import PATIENCE, PATIENT, pool


def ping(binary, *words, **variables):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run([binary, "ping", *words], env=os.environ | variables, **options)


def hits(server):
    stats = server.exchange(b"stats\r\n")
    return int(stats.partition(b"STAT delete_hits ")[2].split()[0])


def test_a_file_gives_a_key_for_each_server_of_each_pool(rig):
    servers = rig.servers(4)
    own = rig.address("unix")
    proxy = rig.proxy(
        pools={
            "main": pool(servers[:2], failover="none", **PATIENT),
            "routed": pool(servers[2:3], **PATIENT),
            "own": pool(servers[3:], **PATIENT),
        },
        routes=[{"prefix": "r:", "pool": "routed"}],
        default_pool="main",
        listen=[rig.address(), {"address": own, "pool": "own"}],
    )
    result = ping(rig.binary, "-c", proxy.path, "--json")
    rows = json.loads(result.stdout)["keys"]
    assert result.returncode == 0, result.stdout
    assert [row["server"] for row in rows] == [server.address for server in servers]
    assert all(row[step] > 0 for row in rows for step in ("set_ms", "get_ms", "delete_ms"))
    assert [hits(server) for server in servers] == [1] * 4

    assert ping(rig.binary, own).stdout.split()[-1] == "ok"
    assert hits(servers[3]) == 2

    servers[0].kill()
    result = ping(rig.binary, "-c", proxy.path, proxy.address)
    assert result.returncode == 1 and "leaving out pool own" in result.stderr
    _, dead, *others = result.stdout.splitlines()
    assert servers[0].address in dead and "set failed" in dead
    assert [line.split()[-1] for line in others] == ["ok", "ok"]


def test_a_failure_names_its_cause(rig, tmp_path):
    nobody = rig.address()
    (tmp_path / "secret").write_text("secret\n")
    for words, status, message in [
        ([nobody], 1, "set failed: "),
        (["127.0.0.1:99999"], 2, "cannot ping"),
        ([nobody, "--user=app"], 2, "MCRING_PASSWORD"),
        ([nobody, "--user=app", f"--password-file={tmp_path}/none"], 1, "No such file"),
        ([rig.address("unix"), "--user=app", f"--password-file={tmp_path}/secret"], 1, "TCP"),
    ]:
        result = ping(rig.binary, *words, MCRING_PASSWORD="")
        assert result.returncode == status and message in result.stdout + result.stderr
