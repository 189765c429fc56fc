"""With `watch: true`, new and complete content is applied with no signal."""

import time

import pytest
import yaml
from harness import pool

# Longer than the proxy takes to notice a change. It gives a fault the time to show.
NOTICE = 2.0


def text_with(proxy, servers):
    """The list of servers comes last, so that the text is valid without its last line."""
    config = {name: value for name, value in proxy.config.items() if name != "pools"}
    pools = {"main": {"servers": [server.address for server in servers]}}
    return yaml.safe_dump({**config, "pools": pools}, sort_keys=False)


def reloads(proxy):
    return [line for line in proxy.log() if "reloaded: " in line or "reload failed" in line]


def write_in_place(proxy, text):
    proxy.path.write_text(text)


def rename_over(proxy, text):
    proxy.write(text)


def keep_a_backup(proxy, text):
    proxy.path.rename(proxy.path.with_suffix(".bak"))
    proxy.path.write_text(text)


def update_config_map(proxy, text):
    """The kubelet's steps: a new folder, a swap of the link `..data`, and the old folder goes."""
    folder = proxy.path.parent
    old = list(folder.glob("..version*"))
    new = folder / f"..version{time.monotonic_ns()}"
    new.mkdir()
    (new / proxy.path.name).write_text(text)
    (folder / "..data_tmp").symlink_to(new.name)
    (folder / "..data_tmp").replace(folder / "..data")
    if not proxy.path.is_symlink():
        (folder / "link").symlink_to(f"..data/{proxy.path.name}")
        (folder / "link").replace(proxy.path)
    for version in old:
        (version / proxy.path.name).unlink()
        version.rmdir()


@pytest.mark.parametrize("save", [write_in_place, rename_over, keep_a_backup, update_config_map])
def test_each_edit_is_applied(rig, save):
    proxy, _ = rig.cluster(1, watch=True)
    client = proxy.connect()
    for server in rig.servers(2):
        since = len(proxy.log())
        save(proxy, text_with(proxy, [server]))

        assert server.address in proxy.wait_for_log("reloaded: ", since)
        client.set(b"key", b"value")
        assert server.fetch([b"key"]) == {b"key": b"value"}


def the_file(path):
    return path


def a_new_file(path):
    path.unlink()
    return path


def another_name(path):
    """As from outside a container that has the file alone mounted: its folder hears nothing."""
    link = path.parent / "elsewhere" / path.name
    link.parent.mkdir()
    link.hardlink_to(path)
    return link


@pytest.mark.parametrize("target", [the_file, a_new_file, another_name])
@pytest.mark.long
def test_a_valid_half_is_not_applied_while_its_writer_pauses(rig, target):
    proxy, _ = rig.cluster(1, watch=True)
    servers = rig.servers(2)
    *half, rest = text_with(proxy, servers).splitlines(keepends=True)

    with target(proxy.path).open("w") as file:
        file.writelines(half)
        file.flush()
        proxy.wait_for_log("waiting for the writer")
        time.sleep(NOTICE)
        assert "reloaded: " not in "".join(proxy.log())
        file.write(rest)

    line = proxy.wait_for_log("reloaded: ")
    assert all(server.address in line for server in servers)


def test_a_rename_is_applied_though_the_old_file_is_still_being_written(rig):
    proxy, _ = rig.cluster(1, watch=True)
    new = rig.memcached()
    with proxy.path.open("a") as file:
        print("# one", file=file, flush=True)
        proxy.write(text_with(proxy, [new]))
        print("# two", file=file, flush=True)

        assert new.address in proxy.wait_for_log("reloaded: ")


@pytest.mark.long
def test_the_same_content_is_not_read_twice(rig):
    proxy, servers = rig.cluster(2, watch=True)
    proxy.write()
    time.sleep(NOTICE)
    assert reloads(proxy) == []

    proxy.reload_servers(servers[:1])
    proxy.path.touch()
    time.sleep(NOTICE)
    assert len(reloads(proxy)) == 1


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("pools: ["), lambda p: p.unlink()])
@pytest.mark.long
def test_a_bad_file_is_reported_once_and_its_repair_is_applied(rig, spoil):
    proxy, _ = rig.cluster(1, watch=True)
    spoil(proxy.path)
    proxy.wait_for_log("reload failed")
    time.sleep(NOTICE)
    assert len(reloads(proxy)) == 1
    proxy.store({b"key": b"value"})

    server = rig.memcached()
    proxy.write(text_with(proxy, [server]))

    assert server.address in proxy.wait_for_log("reloaded: ")


def test_a_reload_turns_it_on_and_off(rig):
    proxy, [first] = rig.cluster(1)
    second = rig.memcached()
    proxy.reload(watch=True)
    since = len(proxy.log())
    proxy.config.update(watch=False, pools={"main": pool([second])})
    proxy.write()
    assert second.address in proxy.wait_for_log("reloaded: ", since)

    proxy.write(text_with(proxy, [first]))
    time.sleep(NOTICE)

    assert len(reloads(proxy)) == 2
