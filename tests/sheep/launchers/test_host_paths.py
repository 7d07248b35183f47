from pathlib import Path

import pytest

from shepherd.errors import Unavailable
from shepherd.sheep.launchers import Guard
from shepherd.sheep.launchers.host_paths import HostPaths, find_container

ID = "0123456789abcdef" * 4
NODE = {
    "HostConfig": {
        "Tmpfs": {"/in/data/fast": ""},
        "Mounts": [{"Target": "/in/part", "VolumeOptions": {"Subpath": "barn"}}],
    },
    "Mounts": [
        {"Type": "volume", "Destination": "/in/data", "Source": "/volumes/data/_data"},
        {"Type": "bind", "Destination": "/in/data/cache", "Source": "/big disk"},
        {"Type": "volume", "Destination": "/in/part", "Source": "/volumes/all/_data"},
        {"Type": "tmpfs", "Destination": "/in/memory", "Source": ""},
    ],
}


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        ("/in/data", "/volumes/data/_data"),
        ("/in/data/cache/embed", "/big disk/embed"),
        ("/in/data/cache2", "/volumes/data/_data/cache2"),
        ("/in/part/scratch", "/volumes/all/_data/barn/scratch"),
    ],
)
def test_the_deepest_mount_gives_the_path(inside, outside):
    assert HostPaths.of(NODE).translate(inside) == outside


def test_links_are_followed_where_the_node_sees_them(tmp_path):
    (tmp_path / "data").symlink_to("/in/data")
    assert HostPaths.of(NODE).translate(f"{tmp_path}/data/scratch") == "/volumes/data/_data/scratch"


@pytest.mark.parametrize("folder", ["/in/database", "/in/data/fast", "/in/memory"])
def test_a_folder_that_the_host_cannot_see_is_named(folder):
    with pytest.raises(Unavailable, match=f"{folder} is on no volume or bind mount"):
        HostPaths.of(NODE).translate(f"{folder}/link")


@pytest.mark.parametrize(
    ("cgroups", "mounts", "found"),
    [
        (f"4:memory:/docker/{ID}\n0::/\n", "", ID),
        (f"0::/system.slice/docker-{ID}.scope\n", "", ID),
        ("0::/\n", f"9 8 8:1 /var/lib/docker/containers/{ID}/hostname /etc/hostname rw - ext4\n", ID),
        ("0::/user.slice\n", f"9 8 0:5 / /var/lib/docker/containers/{ID}/mounts/shm rw - tmpfs\n", None),
    ],
)
def test_a_node_finds_its_own_container_and_no_other(cgroups, mounts, found):
    assert find_container(cgroups, mounts) == found


@pytest.mark.parametrize(("scratch", "used"), [("/data/scratch", True), (f"/{'d' * 60}/scratch", False)])
async def test_in_a_container_links_go_to_the_data_root_if_a_socket_fits(monkeypatch, node_id, scratch, used):
    monkeypatch.setenv("SHEPHERD_CONTAINER", "node")
    monkeypatch.delenv("TMPDIR", raising=False)
    async with Guard.open(node_id, Path(scratch)) as guard:
        assert (guard.temp == Path(scratch)) is used
