"""`meson install` of the build under test."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import SANITIZER, Rig

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(SANITIZER is not None, reason="a sanitizer's build is not for installing")
def test_the_installed_program_serves_and_needs_nothing_of_its_checkout(binary, ports, tmp_path):
    build, destination = binary.parents[1], tmp_path / "installed"
    # Debugging information names the checkout, so it is stripped.
    options = ["--no-rebuild", "--strip", f"--destdir={destination}"]
    subprocess.run(["meson", "install", "-C", build, *options], check=True)
    [program] = (path for path in destination.rglob("*") if path.is_file())
    assert program.match("bin/mcring")
    for folder in (ROOT / "src", ROOT / "conf", build):
        # An assertion names its file by a relative path, which may end in the same way.
        assert not re.findall(rb"(?<![\w.])" + re.escape(bytes(folder)), program.read_bytes())

    with Rig(program, ports, tmp_path) as rig:
        client = rig.proxy(rig.servers(3), wrapper=["env", f"--chdir={tmp_path}"]).connect()
        client.set(b"key", b"value")
        assert client.get(b"key") == b"value"
