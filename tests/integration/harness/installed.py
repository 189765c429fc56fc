"""Which memcached the tests run, and what it can do. MCRING_MEMCACHED names the program."""

import functools
import os
import re
import subprocess

from .waiting import PATIENCE

MEMCACHED = os.environ.get("MCRING_MEMCACHED") or "memcached"

# The first version with each feature.
SINCE = {
    "gat": "1.5.3",
    "move": "1.6.0",  # a handover moves a key that is used
    "dump": "1.6.9",  # lru_crawler metadump hash
    "meta": "1.6.10",  # in today's syntax
    "delete_by_cas": "1.6.13",  # md with the flag C
    "meta_echo": "1.6.18",  # O and k on a miss, and c on an append; 1.6.12 lacks both
}
# Features that depend on the build, and the option by which `memcached -h` shows each.
OPTIONS = {
    "tls": "--enable-ssl",
    "proxy": "proxy_config",
    "auth_file": "--auth-file",
    "memory_file": "--memory-file",
}


def parse_version(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    assert found, f"{text!r} is not a version or a known feature"
    return tuple(map(int, found.groups()))


@functools.cache
def _help() -> str:
    """Its first line gives the version."""
    return subprocess.check_output([MEMCACHED, "-h"], text=True, timeout=PATIENCE)


def memcached_version() -> tuple[int, ...]:
    """As in (1, 6, 18)."""
    return parse_version(_help())


def memcached_has(feature: str) -> bool:
    """`feature` is "same_parser", a key of SINCE or OPTIONS, or the oldest version that will do."""
    if feature == "same_parser":
        # mcring reads odd and malformed lines as 1.6.18 does. 1.6.45 has another parser.
        return (1, 6, 18) <= memcached_version() <= (1, 6, 24)
    if feature in OPTIONS:
        return OPTIONS[feature] in _help()
    return memcached_version() >= parse_version(SINCE.get(feature, feature))
