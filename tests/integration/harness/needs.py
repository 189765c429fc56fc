"""Skips a test from inside, where the `needs` marker would also skip cases that can run."""

import re

import pytest

from .installed import memcached_has

COMMANDS = {"meta": rb"(?m)^ *m[gsdaen]\b", "gat": rb"(?m)^ *gats?\b"}


def require(*features: str) -> None:
    for feature in features:
        if not memcached_has(feature):
            pytest.skip(f"needs a memcached with {feature}")


def _features_of(requests: bytes) -> list[str]:
    return [feature for feature, command in COMMANDS.items() if re.search(command, requests)]


def has_commands_of(requests: bytes) -> bool:
    """False if `requests` has a meta command or a `gat`, and memcached does not."""
    return all(map(memcached_has, _features_of(requests)))


def require_commands_of(requests: bytes) -> None:
    require(*_features_of(requests))
