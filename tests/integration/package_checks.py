"""Installs the .deb on this system, so only `./dev package --test` runs it."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from harness import Rig
from harness.hardening import missing_defences
from pymemcache.client.base import Client

ROOT = Path(__file__).parents[2]
PROGRAM = Path("/usr/bin/mcring")
CONFIG = Path("/etc/mcring/mcring.yaml")
UNIT = Path("/lib/systemd/system/mcring.service")
# For a DynamicUser, systemd makes the first a link to the second.
STATE_LINK, STATE = Path("/var/lib/mcring"), Path("/var/lib/private/mcring")


def run(*words, cwd="/") -> str:
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C", "MANWIDTH": "200"}
    result = subprocess.run(
        words, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def package():
    assert os.geteuid() == 0, "installing the package takes root"
    traces = (PROGRAM, CONFIG.parent, UNIT, STATE_LINK, STATE)
    assert not any(map(os.path.lexists, traces)), "this would purge your own mcring"
    try:
        run("dpkg", "--install", os.environ["MCRING_DEB"])
        yield
    finally:
        run("dpkg", "--purge", "mcring")
    assert not any(map(os.path.lexists, traces))


def check_serves(program, ports, directory, wrapper=()):
    with Rig(program, ports, directory) as rig:
        servers = rig.servers(3)
        client = Client(rig.proxy(servers, wrapper).address, default_noreply=False)
        items = {f"key:{n}": b"value %d" % n for n in range(100)}
        assert client.set_many(items) == []
        assert client.get_many(list(items)) == items
        assert all(server.keys() for server in servers)
        client.close()


def test_the_packaged_program_serves(package, ports, tmp_path):
    check_serves(PROGRAM, ports, tmp_path, ["env", "--chdir=/"])


def test_the_packaged_program_is_hardened(package):
    assert missing_defences(PROGRAM) == []


def test_the_package_has_the_programs_version(package):
    version = run("dpkg-query", "--show", "--showformat=${Version}", "mcring")
    assert run(PROGRAM, "--version") == f"mcring {version}\n"


def test_the_default_file_is_valid_and_keeps_to_loopback(package):
    assert "warning" not in run(PROGRAM, "check", "-c", CONFIG)
    assert yaml.safe_load(CONFIG.read_text())["listen"] == "127.0.0.1:11210"
    assert str(CONFIG) in run("dpkg-query", "--show", "--showformat=${Conffiles}", "mcring")


def test_the_unit_is_valid_and_hardened(package):
    assert run("systemd-analyze", "verify", "--man=no", UNIT) == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", UNIT)


def system_calls(name) -> set[str]:
    if not name.startswith("@"):
        return {name}
    members = re.findall(r"(?m)^ +([@\w-]+)$", run("systemd-analyze", "syscall-filter", name))
    return set().union(*map(system_calls, members))


def test_the_unit_allows_the_calls_of_the_state_and_of_an_upgrade(package):
    allowed = set()
    for names in re.findall(r"(?m)^SystemCallFilter=(.*)", UNIT.read_text()):
        calls = set().union(*map(system_calls, names.lstrip("~").split()))
        allowed = allowed - calls if names.startswith("~") else allowed | calls
    needed = "clone clone3 execve flock fsync kill linkat memfd_create pipe2 renameat wait4"
    assert set(needed.split()) - allowed == set()
    assert "setuid" not in allowed


def test_the_state_is_private_and_lasts_until_a_purge(package):
    assert {"StateDirectory=mcring", "StateDirectoryMode=0700"} <= set(UNIT.read_text().split())
    if not STATE.exists():
        STATE.parent.mkdir(mode=0o700, exist_ok=True)
        STATE.mkdir()
        STATE_LINK.symlink_to("private/mcring")
    (STATE / "unusable.state").touch()
    try:
        run("dpkg", "--install", os.environ["MCRING_DEB"])
        run("dpkg", "--remove", "mcring")
        assert (STATE_LINK / "unusable.state").exists()
        run("dpkg", "--purge", "mcring")
        assert not STATE.exists() and not STATE_LINK.is_symlink()
    finally:
        run("dpkg", "--install", os.environ["MCRING_DEB"])


def test_only_the_packages_own_script_acts_on_the_service_in_an_upgrade(package):
    def script(name):
        return run("dpkg-query", "--control-show", "mcring", name)

    assert "deb-systemd-invoke" not in script("preinst")
    assert re.findall(r"deb-systemd-invoke (\S+)", script("postinst")) == ["start"]
    [helper] = re.findall(r"/usr/\S+/upgrade-service.sh", script("postinst"))
    assert os.access(helper, os.X_OK)


def test_the_first_step_of_a_reload_fails_on_a_bad_file(package, tmp_path):
    step = re.findall(r"(?m)^ExecReload=(.*)", UNIT.read_text())[0]
    run(*shlex.split(step))
    (tmp_path / "bad.yaml").write_text(CONFIG.read_text() + "lmits: 1\n")
    with pytest.raises(AssertionError, match="unknown key 'lmits'"):
        run(*shlex.split(step.replace(str(CONFIG), str(tmp_path / "bad.yaml"))))


def test_the_manual_has_every_command_option_and_setting(package, tmp_path):
    # A slim system may be set to leave manuals out when it installs.
    run("dpkg-deb", "--extract", os.environ["MCRING_DEB"], tmp_path)
    assert (tmp_path / "usr/share/bash-completion/completions/mcring").exists()
    man = ["man", "--no-hyphenation", "--manpath", tmp_path / "usr/share/man"]
    commands = re.findall(r"(?m)^  ([a-z]+)  ", run(PROGRAM, "--help"))
    helps = run(PROGRAM, "--help") + "".join(run(PROGRAM, name, "--help") for name in commands)
    words = {*re.findall(r"--[a-z]+|MCRING_\w+", helps), *(f"mcring {name}" for name in commands)}
    page = " ".join(run(*man, "1", "mcring").split())
    assert commands and [word for word in words if word not in page] == []

    keys = re.findall(r'(?m)^    \{"(\w+)", &', (ROOT / "src/config/schema/schema.c").read_text())
    page = run(*man, "5", "mcring.yaml")
    assert keys and [key for key in keys if key not in page] == []


def test_the_examples_are_all_of_conf(tmp_path):
    run("dpkg-deb", "--extract", os.environ["MCRING_DEB"], tmp_path)
    run("diff", "--recursive", ROOT / "conf", tmp_path / "usr/share/doc/mcring/examples")


def test_a_build_from_a_clone_serves_once_the_clone_is_gone(ports, tmp_path):
    clone = tmp_path / "clone"
    run("git", "clone", "--quiet", ROOT, clone)
    run("meson", "setup", "build", f"--prefix={tmp_path}/prefix", cwd=clone)
    run("meson", "install", "-C", "build", cwd=clone)
    shutil.rmtree(clone)
    check_serves(tmp_path / "prefix/bin/mcring", ports, tmp_path)
