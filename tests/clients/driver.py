"""Drives a Python client. Arguments: CLIENT HOST PORT. See tests/integration/harness/driver.py."""

import sys
from collections.abc import Callable
from typing import Any

Commands = dict[str, Callable[..., Any]]


def common(client: Any, get_many: Callable[..., Any], set_many: Callable[..., Any]) -> Commands:
    return {
        "set": client.set,
        "fill": lambda *pairs: set_many(dict(pair.split("=") for pair in pairs)),
        "add": client.add,
        "get": client.get,
        "multi": lambda *keys: " ".join(f"{k}={text(v)}" for k, v in get_many([*keys]).items()),
        "delete": client.delete,
        "incr": lambda key, step: client.incr(key, int(step)),
        "decr": lambda key, step: client.decr(key, int(step)),
        "touch": lambda key, seconds: client.touch(key, int(seconds)),
    }


def with_tokens(client: Any) -> Commands:
    tokens = {}

    def gets(key: str) -> Any:
        value, tokens[key] = client.gets(key)
        return value

    return {"gets": gets, "cas": lambda key, value: client.cas(key, value, tokens[key])}


def use_pymemcache(address: str) -> Commands:
    import pymemcache

    client = pymemcache.Client(address)
    return {
        **common(client, client.get_many, client.set_many),
        **with_tokens(client),
        "clear": client.flush_all,
        "pid": lambda: client.stats()[b"pid"],
    }


def use_pylibmc(address: str, binary: bool = False) -> Commands:
    import pylibmc

    client = pylibmc.Client([address], binary=binary, behaviors={"cas": True})
    return {
        **common(client, client.get_multi, client.set_multi),
        **with_tokens(client),
        "clear": client.flush_all,
        "pid": lambda: client.get_stats()[0][1]["pid"],
    }


def use_python_memcached(address: str) -> Commands:
    import memcache

    client = memcache.Client([address], cache_cas=True)
    return {
        **common(client, client.get_multi, client.set_multi),
        "gets": client.gets,
        "cas": lambda key, value: bool(client.cas(key, value)),
        "clear": client.flush_all,
        "pid": lambda: client.get_stats()[0][1]["pid"],
    }


def use_bmemcached(address: str) -> Commands:
    import bmemcached

    client = bmemcached.Client([address])
    return {
        **common(client, client.get_multi, client.set_multi),
        **with_tokens(client),
        "clear": client.flush_all,
        "pid": lambda: client.stats()[address]["pid"],
    }


def use_django(address: str, backend: str, **options: bool) -> Commands:
    from django.core.cache.backends import memcached

    cache = getattr(memcached, backend)(address, {"OPTIONS": options})
    return {**common(cache, cache.get_many, cache.set_many), "clear": cache.clear}


def use_django_sessions(address: str) -> Commands:
    """A key is a user. The user's browser keeps its cookie, even after `delete` has logged out."""
    from django.conf import settings

    backend = "django.core.cache.backends.memcached.PyMemcacheCache"
    settings.configure(CACHES={"default": {"BACKEND": backend, "LOCATION": address}})
    from django.contrib.sessions.backends.cache import SessionStore

    cookies: dict[str, str] = {}

    def log_in(user: str, value: str) -> bool:
        session = SessionStore()
        session["value"] = value
        session.cycle_key()
        cookies[user] = session.session_key
        return True

    def incr(user: str, step: str) -> Any:
        session = SessionStore(cookies[user])
        session["value"] = int(session["value"]) + int(step)
        session.save()
        return session["value"]

    def log_out(user: str) -> bool:
        SessionStore(cookies[user]).flush()
        return True

    return {
        "set": log_in,
        "get": lambda user: SessionStore(cookies[user]).get("value"),
        "incr": incr,
        "delete": log_out,
    }


CLIENTS: dict[str, Callable[[str], Commands]] = {
    "pymemcache": use_pymemcache,
    "pylibmc": use_pylibmc,
    "pylibmc-binary": lambda at: use_pylibmc(at, binary=True),
    "python-memcached": use_python_memcached,
    "python-binary-memcached": use_bmemcached,
    "django-pymemcache": lambda at: use_django(at, "PyMemcacheCache"),
    "django-pylibmc": lambda at: use_django(at, "PyLibMCCache"),
    "django-pylibmc-binary": lambda at: use_django(at, "PyLibMCCache", binary=True),
    "django-session": use_django_sessions,
}


def text(result: object) -> str:
    if isinstance(result, bool):
        return str(result).lower()
    if isinstance(result, bytes):
        return result.decode()
    return "" if result is None else str(result)


def main(name: str, host: str, port: str) -> None:
    commands = CLIENTS[name](f"{host}:{port}")
    for line in sys.stdin:
        verb, *words = line.split()
        try:
            print(text(commands[verb](*words)), flush=True)
        except Exception as error:
            print(f"error: {error!r}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
