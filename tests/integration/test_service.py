"""What a service manager is told, and the package's upgrade, configuration and completion."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import PATIENCE, accepts, pool, wait_until

DEBIAN = Path(__file__).parents[2] / "debian"


@pytest.fixture
def manager(rig):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(rig.address("unix"))
        manager.settimeout(PATIENCE)
        yield manager


def launch(rig, manager, **config):
    wrapper = ["env", f"NOTIFY_SOCKET={manager.getsockname()}"]
    return rig.launch({"pools": {"main": pool(rig.servers(1))}, **config}, wrapper)


def notice(manager) -> dict[str, str]:
    data = manager.recv(65536)
    assert len(data) < 4096
    return dict(line.split("=", 1) for line in data.decode().splitlines())


def test_start_reload_and_stop_are_announced(rig, manager):
    proxy = launch(rig, manager)
    assert notice(manager)["READY"] == "1"
    assert accepts(proxy.address)

    before = time.monotonic_ns() // 1000
    proxy.hang_up()
    reloading = notice(manager)
    assert reloading["RELOADING"] == "1"
    assert before <= int(reloading["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
    assert notice(manager) == {"READY": "1", "STATUS": "reloaded: nothing changed"}

    proxy.process.terminate()
    assert notice(manager)["STOPPING"] == "1"
    assert proxy.wait() == 0


def test_a_failed_reload_ends_in_readiness_and_says_so(rig, manager):
    proxy = launch(rig, manager)
    notice(manager)
    proxy.write("pools: [")
    proxy.hang_up()
    assert "RELOADING" in notice(manager)
    ready = notice(manager)
    assert ready["READY"] == "1" and ready["STATUS"].startswith("reload failed")


def test_a_load_that_the_watch_drops_ends_in_readiness(rig, manager):
    proxy = launch(rig, manager, watch=True)
    notice(manager)
    text = proxy.path.read_text()
    absent = rig.address("unix")
    for attempt in range(5):
        # A large pool takes long enough to load that the next edit lands in the middle.
        proxy.config["pools"] = {"main": pool(f"{absent}{n}" for n in range(2000 + attempt))}
        proxy.write()
        assert "RELOADING" in notice(manager)
        proxy.write(text)
        status = notice(manager).get("STATUS", "still reloading")
        if not status.startswith("reloaded: "):
            break

    assert status.startswith("the file changed while it was read")
    assert "RELOADING" in notice(manager)
    assert notice(manager) == {"READY": "1", "STATUS": "reloaded: nothing changed"}


def test_a_failed_start_is_never_ready(rig, manager):
    assert launch(rig, manager, listen=rig.memcached().address).wait() == 1
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        notice(manager)


def test_a_long_status_does_not_cost_the_readiness(rig, manager):
    folder = Path(rig.address("unix")).parent
    launch(rig, manager, listen=[f"{folder}/{'é' * 30}{n}" for n in range(80)])
    assert notice(manager)["READY"] == "1"


class Systemd:
    """Stands in for the two commands that upgrade-service.sh runs."""

    def __init__(self, folder):
        self.folder = folder
        self.changes = 0
        for name, body in [
            ("systemctl", "cat properties; echo >>looks"),
            ("deb-systemd-invoke", 'echo "$@" >>actions'),
        ]:
            (folder / name).write_text(f"#!/bin/sh\ncd '{folder}'\n{body}\n")
            (folder / name).chmod(0o755)
        (folder / "actions").touch()
        (folder / "looks").touch()

    def show(self, state, pid, status=""):
        self.changes += 1
        (self.folder / "draft").write_text(
            f"MainPID={pid}\nStatusText={status}\nActiveState={state}\n"
            f"StateChangeTimestampMonotonic={self.changes}\n"
        )
        (self.folder / "draft").replace(self.folder / "properties")

    def begin_upgrade(self):
        self.script = subprocess.Popen(
            [DEBIAN / "upgrade-service.sh"],
            env={"PATH": f"{self.folder}:{os.defpath}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def require_patience(self):
        """The script must look at the service as it is now, and then look again."""
        looks = self.folder / "looks"
        enough = looks.stat().st_size + 3
        wait_until(
            lambda: looks.stat().st_size >= enough or self.script.poll() is not None, "three looks"
        )
        assert self.script.poll() is None

    def end_upgrade(self):
        """Returns what the script said, and what it had systemd do."""
        said, _ = self.script.communicate(timeout=PATIENCE)
        assert self.script.returncode == 0
        return said, (self.folder / "actions").read_text()


@pytest.fixture
def systemd(tmp_path):
    return Systemd(tmp_path)


@pytest.mark.parametrize("is_valid", [True, False])
def test_a_package_upgrade_signals_and_reports_the_result(rig, manager, systemd, is_valid):
    proxy = launch(rig, manager)
    notice(manager)
    client = proxy.connect()
    client.set(b"key", b"value")
    if not is_valid:
        proxy.write("pools: [")
    systemd.show("active", proxy.process.pid, "upgrade failed; the result of an earlier attempt")
    systemd.begin_upgrade()
    assert "RELOADING" in notice(manager)
    systemd.require_patience()
    systemd.show("active", proxy.process.pid, notice(manager)["STATUS"])

    said, actions = systemd.end_upgrade()
    assert ("upgraded without a restart" if is_valid else "old program goes on serving") in said
    assert actions == ""
    assert any("upgraded to " in line for line in proxy.log()) == is_valid
    assert client.get(b"key") == b"value"


def test_a_package_upgrade_waits_and_says_if_the_process_ends(rig, manager, systemd):
    proxy = launch(rig, manager)
    ready = notice(manager)["STATUS"]
    systemd.show("active", proxy.process.pid, ready)
    systemd.begin_upgrade()
    assert "RELOADING" in notice(manager)
    systemd.show("reloading", proxy.process.pid, ready)
    systemd.require_patience()
    systemd.show("failed", 0)
    said, actions = systemd.end_upgrade()
    assert "ended during the upgrade" in said and actions == ""


@pytest.mark.parametrize(
    "state, has_process, actions",
    [
        ("active", True, "try-restart mcring.service\n"),
        ("deactivating", True, ""),
        ("inactive", False, ""),
        ("activating", False, ""),
    ],
)
def test_a_package_upgrade_restarts_only_a_running_release_that_lacks_the_signal(
    systemd, state, has_process, actions
):
    # Like such a release, cat is killed by SIGUSR2.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as old:
        systemd.show(state, old.pid if has_process else 0)
        systemd.begin_upgrade()
        assert systemd.end_upgrade()[1] == actions
    assert old.returncode == 0


def test_the_packaged_configuration_draws_no_warning(binary):
    command = [binary, "check", "-c", DEBIAN / "mcring.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "words, offers",
    [
        (["ch"], ["check"]),
        (["--ser"], ["--servers"]),
        (["check", "--con"], ["--config", "--connect"]),
        (["-c", "file", "ring", "--j"], ["--json"]),
        (["-c", "ch"], []),
        (["--servers", "ch"], []),
        (["plan", "ch"], []),
    ],
)
def test_completion_offers_what_fits(binary, words, offers):
    script = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _mcring "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, DEBIAN / "completion/mcring", binary, *words]
    assert subprocess.check_output(command, text=True).split() == offers
