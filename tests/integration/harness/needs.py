"""Skips a test from inside, where the `needs` marker would also skip cases that can run."""

import re

import pytest

from .installed import memcached_has


def require(*features: str) -> None:
    for feature in features:
        if not memcached_has(feature):
            pytest.skip(f"needs a memcached with {feature}")


def require_commands_of(requests: bytes) -> None:
    """Skips if `requests` has a meta command or a `gat`, and memcached does not."""
    if re.search(rb"(?m)^ *m[gsdaen]\b", requests):
        require("meta")
    if re.search(rb"(?m)^ *gats?\b", requests):
        require("gat")
