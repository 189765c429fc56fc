"""A real twemproxy, with its stats port on loopback."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import yaml

from .rig import Rig
from .waiting import wait_until
from .wire import Peer, accepts


@contextmanager
def running_twemproxy(rig: Rig, servers: list[str], **settings: Any) -> Iterator[Peer]:
    """`servers` and `settings` are those of its one pool, as its own file has them."""
    front = Peer()
    front.address = rig.address()
    path = rig.directory / "nutcracker.yml"
    main = {"listen": front.address, "servers": servers, **settings}
    path.write_text(yaml.safe_dump({"main": main}))
    program = shutil.which("nutcracker", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "twemproxy is not installed"
    command = [
        program,
        f"--conf-file={path}",
        "--stats-addr=127.0.0.1",
        f"--stats-port={rig.ports.take()}",
        f"--pid-file={path}.pid",
        f"--output={path}.log",
    ]
    with subprocess.Popen(command) as process, ExitStack() as cleanup:
        cleanup.callback(process.kill)
        wait_until(lambda: accepts(front.address), "twemproxy to listen")
        yield front
