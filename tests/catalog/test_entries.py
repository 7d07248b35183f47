"""An entry of the config is a version, with no folder and no tag."""

from pathlib import Path

import pytest

from shepherd.catalog import Catalog
from shepherd.config.settings import Mode, ModelRules, PoolSettings, PoolType
from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import Reference, Target
from shepherd.ledger import open_ledger

BARE = PoolSettings("bare", PoolType.BARE, models_dir=Path("/nonexistent/models"))
DOCKER = PoolSettings("docker", PoolType.DOCKER)
CHAT = Target("chat", "1")


def rules(**keys):
    return ModelRules({"chat:1": {"mode": Mode.HTTP, **keys}})


@pytest.fixture
def images():
    return {}


@pytest.fixture
async def catalog(tmp_path, images):
    async def image_id(name):
        if isinstance(images.get(name), Exception):
            raise images[name]
        return images.get(name)

    async with open_ledger(tmp_path / "ledger.db") as ledger:
        yield Catalog([BARE], None, ledger.aliases, None, image_id)


async def test_an_entry_is_listed_and_resolved_with_no_models_folder(catalog):
    catalog.use([BARE], rules(command=("serve",)))
    assert await catalog.models() == ["chat"]
    assert await catalog.resolve(Reference.parse("chat")) == CHAT
    assert catalog.revision(BARE, CHAT) and catalog.revision(DOCKER, CHAT) is None
    with pytest.raises(NotFound, match="it has 1"):
        await catalog.resolve(Reference.parse("chat:2"))


async def test_the_revision_follows_the_settings_that_shape_the_server(catalog):
    def revision(**keys):
        catalog.use([BARE], rules(**{"command": ("serve",), **keys}))
        return catalog.revision(BARE, CHAT)

    assert revision() == revision(timeout=5)
    assert len({revision(), revision(command=("other",)), revision(env={"A": "1"}), revision(path="/x")}) == 4


async def test_the_revision_follows_the_image_and_outlasts_an_outage(catalog, images):
    async def revision(image):
        images["server:1"] = image
        await catalog.look_at_folders(CHAT, renew=True)
        return catalog.revision(DOCKER, CHAT)

    catalog.use([DOCKER], rules(image="server:1"))
    first, second = await revision("sha256:a"), await revision("sha256:b")
    assert first != second == await revision(Unavailable("Docker is down."))
    assert catalog.revision(BARE, CHAT) is None
