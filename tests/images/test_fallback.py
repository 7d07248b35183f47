"""Which image a node takes a tag for, and where it gets it, as two real registries come and go."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images import PAIRED_LOOKUP_TIMEOUT, open_images
from shepherd.images.build import push_image
from shepherd.images.mirror import Mirror
from shepherd.images.registry_client import RegistryClient, open_session
from tests.fixtures.support import eventually
from tests.images.shelf import Shelf


@pytest.fixture
def rig(registries, engine, docker_client, tiny_image, name, tmp_path):
    main, fallback = registries
    settings, tags = replace(main.settings, fallback=fallback.settings), tmp_path / "tags.json"

    def push(version):
        image = tiny_image(f"{name}:{version}")
        push_image(docker_client, f"{name}:{version}", main.settings, log=print)
        docker_client.api.remove_image(image, force=True)
        return image

    async def mirror(version):
        async with open_session() as session:
            copier = Mirror(*(RegistryClient(each.settings, "registry", session) for each in registries))
            return (await copier.copy_tag(name, version, print)).digest

    def node():
        return open_images(engine, settings, known_tags=tags)

    return SimpleNamespace(main=main, fallback=fallback, push=push, mirror=mirror, node=node, tags=tags)


async def test_the_fallback_serves_what_it_has_and_the_rest_is_an_outage(rig, name):
    image, _ = rig.push("1"), rig.push("2")
    digest = await rig.mirror("1")
    rig.main.stop()
    async with rig.node() as images:
        await images.check()
        assert (await images.models(), await images.versions(name)) == ([name], ["1"])
        assert await images.digest(name, "1") == digest
        assert await images.fetch(name, digest, print) == image
        for attempt in (lambda: images.digest(name, "2"), lambda: images.versions("other")):
            with pytest.raises(Unavailable, match=f"{rig.main.host}.*{rig.fallback.host} has no copy"):
                await attempt()
        with pytest.raises(Unavailable, match=rig.main.host):
            await images.fetch(name, "sha256:" + "0" * 64, print)

        rig.main.start()
        assert await images.versions(name) == ["1", "2"]
        assert await images.digest(name, "3") is None
        assert await images.fetch(name, digest, pytest.fail) == image


async def test_local_copies_serve_when_both_are_down_even_after_a_restart(rig, name):
    image, _ = rig.push("1"), rig.push("2")
    async with rig.node() as images:
        digest, _ = await images.digest(name, "1"), await images.digest(name, "2")
        await images.fetch(name, digest, print)
    rig.main.stop()
    rig.fallback.stop()
    async with rig.node() as images:
        assert await images.models() == [name]
        assert await images.digest(name, "1") == digest
        assert await images.fetch(name, digest, pytest.fail) == image
        for attempt in (images.check, lambda: images.digest(name, "2")):
            with pytest.raises(Unavailable, match=f"{rig.main.host}.*{rig.fallback.host}"):
                await attempt()


async def test_a_tag_does_not_go_back_to_an_older_mirrored_image(rig, name, caplog):
    rig.push("1")
    old = await rig.mirror("1")
    rig.push("1")
    async with rig.node() as images:
        new = await images.digest(name, "1")
        await eventually(lambda: old in rig.tags.read_text())
        rig.main.stop()
        with pytest.raises(Unavailable, match="out of date"):
            await images.digest(name, "1")
        rig.main.start()
        await images.fetch(name, new, print)
    rig.main.stop()
    async with rig.node() as images:
        assert await images.digest(name, "1") == new != old
    assert "out of date" in caplog.text


async def test_a_copy_that_is_newer_than_what_the_node_heard_is_believed(rig, name):
    rig.push("1")
    old = await rig.mirror("1")
    async with rig.node() as images:
        await images.fetch(name, await images.digest(name, "1"), print)
        await eventually(lambda: rig.tags.read_text().count(old) == 2)
        rig.push("1")
        new = await rig.mirror("1")
        rig.main.stop()
        assert await images.digest(name, "1") == new != old
        assert await images.versions(name) == ["1"]


async def test_an_image_is_gone_only_when_both_have_lost_it(rig, name):
    image = rig.push("1")
    digest = await rig.mirror("1")
    assert Shelf(rig.main).call("DELETE", f"{name}/manifests/{digest}").ok
    async with rig.node() as images:
        assert await images.digest(name, "1") is None
        assert await images.fetch(name, digest, print) == image
        with pytest.raises(BrokenVersion):
            await images.fetch(name, "sha256:" + "0" * 64, print)


async def test_a_silent_registry_is_waited_for_once_and_used_again_when_it_wakes(rig, name, monkeypatch):
    monkeypatch.setattr("shepherd.images.PAIRED_LOOKUP_TIMEOUT", PAIRED_LOOKUP_TIMEOUT)
    image = rig.push("1")
    digest = await rig.mirror("1")
    rig.push("2")
    asked, original = [], RegistryClient.digest

    async def noting(client, *question):
        asked.append((client.location.host, asyncio.current_task()))
        return await original(client, *question)

    async with rig.node() as images:
        with rig.main.frozen():
            assert await images.digest(name, "1") == digest
            monkeypatch.setattr(RegistryClient, "digest", noting)
            assert await images.digest(name, "1") == digest
            assert await images.fetch(name, digest, print) == image
            await images.check()
            assert {host for host, task in asked if task is asyncio.current_task()} == {rig.fallback.host}
        async with asyncio.timeout(90):
            while await images.versions(name) != ["1", "2"]:
                pass


async def test_a_damaged_file_of_tags_does_not_stop_a_node(rig, name):
    rig.tags.write_text('{"registry": ')
    digest = Shelf(rig.main).put_image(name, "1")["digest"]
    async with rig.node() as images:
        assert await images.digest(name, "1") == digest
    assert digest in rig.tags.read_text()
