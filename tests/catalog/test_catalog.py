"""Names resolve against real folders and a real ledger."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager

import pytest

from shepherd.catalog import Catalog
from shepherd.config.settings import PoolSettings, PoolType
from shepherd.errors import NotFound
from shepherd.jobs import Reference, Target
from shepherd.ledger import open_ledger


def add(models_dir, *versions):
    for version in versions:
        (models_dir / version).mkdir(parents=True)
        (models_dir / version / "model.py").write_text(f"# {version}")


def pool(models_dir):
    return PoolSettings(models_dir.name, PoolType.BARE, models_dir=models_dir)


@asynccontextmanager
async def open_catalog(models):
    async with open_ledger(models.parent / "ledger.db") as ledger:
        yield Catalog([pool(models)], None, ledger.aliases)  # With no Docker pool, images are never asked.


@pytest.fixture
def models(tmp_path):
    return tmp_path / "models"


async def resolve(catalog, name):
    return str(await catalog.resolve(Reference.parse(name)))


async def refusal(catalog, name):
    with pytest.raises(NotFound) as caught:
        await resolve(catalog, name)
    return caught.value.code, str(caught.value)


async def test_a_bare_name_is_the_highest_version_in_natural_order(models):
    add(models, "m/1.10", "m/1.9", "m/1.1", "m/0.99")
    async with open_catalog(models) as catalog:
        assert await catalog.versions("m") == ["0.99", "1.1", "1.9", "1.10"]
        found = [await resolve(catalog, name) for name in ("m:1.1", "m", "m@default")]
        assert found == ["m:1.1", "m:1.10", "m:1.10"]


async def test_a_mistyped_name_looks_into_few_of_2000_models(models, monkeypatch):
    add(models, *(f"m{number}/1" for number in range(2000)))
    looks, stat = [], os.stat
    async with open_catalog(models) as catalog:
        monkeypatch.setattr(os, "stat", lambda *where, **how: looks.append(where) or stat(*where, **how))
        for name in ("typo", "typo:1"):
            code, message = await refusal(catalog, name)
            assert (code, message.count(", "), "and more" in message) == ("unknown_model", 29, True)
    assert len(looks) < 500


async def test_latest_wins_over_any_other_version(models):
    add(models, "m/2", "m/latest", "m/v9")
    async with open_catalog(models) as catalog:
        assert await resolve(catalog, "m") == "m:latest"


async def test_first_use_sticks_through_new_versions_and_a_restart(models):
    add(models, "m/1")
    async with open_catalog(models) as catalog:
        assert set(await asyncio.gather(*(resolve(catalog, "m") for _ in range(5)))) == {"m:1"}
        add(models, "m/2", "m/latest")
        assert [await resolve(catalog, name) for name in ("m", "m:2")] == ["m:1", "m:2"]
    async with open_catalog(models) as catalog:
        assert await resolve(catalog, "m") == "m:1"


async def test_naming_a_version_is_not_a_first_use(models):
    add(models, "m/1")
    async with open_catalog(models) as catalog:
        await resolve(catalog, "m:1")
        add(models, "m/2")
        assert await resolve(catalog, "m") == "m:2"


async def test_a_default_whose_folder_is_gone_does_not_move_by_itself(models):
    add(models, "m/1", "m/2")
    async with open_catalog(models) as catalog:
        await resolve(catalog, "m")
    shutil.rmtree(models / "m/2")
    async with open_catalog(models) as catalog:
        assert await refusal(catalog, "m") == ("unknown_version", "Model `m` has no version `2`; it has 1.")


async def test_names_may_have_slashes_and_other_folders_are_no_models(models):
    add(models, "team/1", "team/text/embed/3", "team/1/vendored/1", "Upper/1", "m/.draft", "unversioned")
    async with open_catalog(models) as catalog:
        assert await catalog.models() == ["team", "team/text/embed"]
        assert await catalog.versions("team") == ["1"]
        assert await resolve(catalog, "team/text/embed") == "team/text/embed:3"


async def test_what_is_not_found_is_told_what_exists(models):
    add(models, "embed/10", "embed/2", "team/ocr/1")
    async with open_catalog(models) as catalog:
        no_model = ("unknown_model", "There is no model `embd`; the models are embed, team/ocr.")
        assert [await refusal(catalog, name) for name in ("embd", "embd:2", "embed:3", "embed@beta")] == [
            no_model,
            no_model,
            ("unknown_version", "Model `embed` has no version `3`; it has 2, 10."),
            ("unknown_alias", "Model `embed` has no alias `beta`; it has default."),
        ]


async def test_a_model_that_was_used_and_has_gone_is_not_suggested(models):
    add(models, "old/1", "new/1")
    async with open_catalog(models) as catalog:
        await resolve(catalog, "old")
        shutil.rmtree(models / "old")
        assert await refusal(catalog, "olde") == (
            "unknown_model",
            "There is no model `olde`; the models are new.",
        )


async def test_a_long_list_shows_the_highest_versions(models):
    add(models, *(f"m/{number}" for number in range(1, 36)))
    async with open_catalog(models) as catalog:
        _, message = await refusal(catalog, "m:0")
        assert message.endswith(f"it has {', '.join(map(str, range(6, 36)))} and 5 more.")


async def test_a_first_model_is_explained_and_found_as_soon_as_it_exists(models):
    async with open_catalog(models) as catalog:
        _, message = await refusal(catalog, "m:1")
        assert f"Make one as {models}/NAME/VERSION/model.py" in message
        add(models, "m/1")
        assert await resolve(catalog, "m:1") == "m:1"


async def test_each_pool_runs_what_its_own_folder_has(models, tmp_path):
    add(models, "m/1")
    add(tmp_path / "others", "m/2")
    pools = [pool(models), pool(tmp_path / "others")]
    async with open_catalog(models) as catalog:
        catalog.use(pools)
        assert await resolve(catalog, "m") == "m:2"
        assert [catalog.revision(each, Target("m", "2")) is None for each in pools] == [True, False]


async def test_an_edit_is_noticed_and_announced(models):
    add(models, "m/1")
    async with open_catalog(models) as catalog:
        await resolve(catalog, "m")
        before, announced = catalog.revision(pool(models), Target("m", "1")), []
        catalog.changed.connect(lambda: announced.append(catalog.revision(pool(models), Target("m", "1"))))
        (models / "m/1/helper.py").touch()
        async with asyncio.timeout(90):
            while not announced:
                await resolve(catalog, "m")
                await asyncio.sleep(0.02)
        assert announced[0] not in (before, None)


async def test_other_nodes_hear_of_a_folders_versions_while_it_is_away_after_a_restart_too(models, tmp_path):
    async def after_a_restart():
        catalog = Catalog([pool(models)], None, None, known_folders=tmp_path / "folders.json")
        return (await catalog.list_folders())[models]

    add(models, "m/1", "m/2")
    assert await after_a_restart() == ["m:1", "m:2"]
    away = models.rename(tmp_path / "away")
    assert await after_a_restart() == ["m:1", "m:2"]
    shutil.rmtree(away.rename(models) / "m/2")
    assert await after_a_restart() == ["m:1"]
