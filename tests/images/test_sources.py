"""What every image source promises, and what only one of them does, against the real thing."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images import open_images
from shepherd.images.build import push_image

NO_IMAGE = "sha256:" + "0" * 64


@pytest.fixture
def push(docker_client, tiny_image):
    """Leave a new image in a registry only, and return the id that it had."""

    def push(tag, settings):
        image = tiny_image(tag)
        push_image(docker_client, tag, settings, log=print)
        docker_client.api.remove_image(image, force=True)
        return image

    return push


@pytest.fixture(params=["local", "registry"])
async def source(request, engine, tiny_image, push):
    settings = request.getfixturevalue("registry").settings if request.param == "registry" else None
    async with open_images(engine, settings) as images:
        yield SimpleNamespace(
            images=images, publish=lambda tag: push(tag, settings) if settings else tiny_image(tag)
        )


async def test_published_versions_are_listed(source, name):
    for tag in (f"{name}:1.10", f"{name}:1.1", f"team/{name}:latest"):
        source.publish(tag)
    await source.images.check()
    assert {name, f"team/{name}"} <= set(await source.images.models())
    assert await source.images.versions(name) == ["1.1", "1.10"]
    assert await source.images.versions(f"team/{name}") == ["latest"]


async def test_unknown_names_are_not_outages(source, name):
    assert await source.images.versions(name) == []
    assert await source.images.digest(name, "1") is None
    source.publish(f"{name}:1")
    assert await source.images.digest(name, "2") is None


async def test_digest_keeps_its_image_when_the_tag_moves(source, name):
    first = source.publish(f"{name}:1")
    old = await source.images.digest(name, "1")
    second = source.publish(f"{name}:1")
    new = await source.images.digest(name, "1")
    assert old != new
    assert await source.images.fetch(name, old, print) == first
    assert await source.images.fetch(name, new, print) == second


async def test_image_that_is_gone_is_a_broken_version(source, name):
    source.publish(f"{name}:1")
    with pytest.raises(BrokenVersion, match=name):
        await source.images.fetch(name, NO_IMAGE, print)


async def test_an_image_of_the_engine_becomes_a_version_that_needs_no_pull(source, tiny_image, name):
    image = tiny_image(f"{name}-scratch:1")
    await source.images.publish(image, name, "2", print)
    assert await source.images.fetch(name, await source.images.digest(name, "2"), pytest.fail) == image


async def test_refused_push_names_the_cause_and_keeps_the_image(
    engine, docker_client, registry, tiny_image, name
):
    image = tiny_image(f"{name}:1")
    async with open_images(engine, replace(registry.settings, password="wrong")) as images:
        with pytest.raises(Unavailable, match=f"could not be pushed.*refused the login.*`{name}:2`"):
            await images.publish(image, name, "2", print)
    assert docker_client.images.get(image).tags == [f"{name}:1", f"{name}:2"]


async def test_a_push_that_cannot_begin_leaves_the_local_copy_of_the_version(
    engine, registry, tiny_image, name
):
    old, new = tiny_image(f"{name}:1"), tiny_image(f"{name}-scratch:1")
    async with open_images(engine, registry.settings) as images:
        await images.publish(old, name, "1", print)
        digest = await images.digest(name, "1")
        with registry.refusing():
            with pytest.raises(Unavailable, match="could not be pushed"):
                await images.publish(new, name, "1", print)
            assert await images.fetch(name, digest, pytest.fail) == old


async def test_local_image_without_a_runner_is_no_model(engine, tiny_image, name):
    tiny_image(f"{name}:1", labelled=False)
    async with open_images(engine, None) as images:
        assert name not in await images.models()
        assert await images.digest(name, "1") is None


async def test_pulled_image_outlasts_an_outage_and_the_rest_wait(engine, registry, push, name):
    pulled, later = push(f"{name}:1", registry.settings), push(f"{name}:2", registry.settings)
    async with open_images(engine, registry.settings) as images:
        one, two = await images.digest(name, "1"), await images.digest(name, "2")
        progress = []
        await images.fetch(name, one, progress.append)
        assert any("Pull complete" in line for line in progress)
        registry.stop()
        try:
            assert await images.fetch(name, one, pytest.fail) == pulled
            assert await images.digest(name, "1") == one
            for attempt in (
                images.check,
                lambda: images.digest(name, "2"),
                lambda: images.fetch(name, two, print),
            ):
                with pytest.raises(Unavailable, match=registry.host):
                    await attempt()
        finally:
            registry.start()
        assert await images.fetch(name, two, print) == later


@pytest.mark.parametrize("login", [{"password": "not-the-password"}, {"username": None, "password": None}])
async def test_wrong_login_is_named_and_not_taken_for_a_missing_model(
    engine, docker_client, registry, name, login
):
    async with open_images(engine, replace(registry.settings, **login)) as images:
        for attempt in (
            images.check,
            images.models,
            lambda: images.versions(name),
            lambda: images.digest(name, "1"),
            lambda: images.fetch(name, NO_IMAGE, print),
        ):
            with pytest.raises(Unavailable, match=r"registry\.password") as raised:
                await attempt()
            assert "not-the-password" not in str(raised.value)


async def test_path_in_the_url_is_a_namespace(engine, registry, push, name):
    settings = replace(registry.settings, url=f"{registry.settings.url}/{name}/models/")
    push(f"{name}-outside:1", registry.settings)
    image = push(f"{name}:1", settings)
    async with open_images(engine, settings) as images:
        assert await images.models() == [name]
        assert await images.fetch(name, await images.digest(name, "1"), print) == image
