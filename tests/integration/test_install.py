"""`meson setup` and `meson install` with no help from ./dev."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import SANITIZER, Rig

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(SANITIZER is not None, reason="it builds a program of its own")
def test_the_installed_program_serves_once_its_checkout_is_gone(ports, tmp_path):
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    shutil.copy(ROOT / "meson.build", checkout)
    for folder in ("src", "conf", "tests"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=lambda *_: ["__pycache__"])
    prefix = tmp_path / "prefix"
    quickly = ["--buildtype=plain", "-Db_lto=false"]
    for words in (["setup", "build", f"--prefix={prefix}", *quickly], ["install", "-C", "build"]):
        subprocess.run(["meson", *words], cwd=checkout, env={"PATH": os.defpath}, check=True)
    shutil.rmtree(checkout)

    with Rig(prefix / "bin" / "mcring", ports, tmp_path) as rig:
        client = rig.cluster().proxy.connect()
        client.set(b"key", b"value")
        assert client.get(b"key") == b"value"
