import asyncio
import os
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from shepherd.config import load_settings
from shepherd.errors import Malformed, NotFound
from shepherd.jobs import File, Job, State, Target
from shepherd.runner.protocol import Answer
from shepherd.sheep import folders
from shepherd.sheep.events import Ending
from shepherd.sheep.files import JobFiles
from shepherd.sheep.folders import content_type, take_outputs
from shepherd.sheep.live import LiveJobs
from shepherd.storage import open_store


@pytest.fixture
def outputs(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "elsewhere/outputs").mkdir(parents=True)
    (tmp_path / "elsewhere/outputs/other").write_text("not the job's")
    (tmp_path / "job/outputs").mkdir(parents=True)
    return tmp_path / "job/outputs"


@pytest.fixture
def take(tmp_path):
    def take():
        paths = take_outputs(tmp_path / "job", tmp_path / "private")
        assert (tmp_path / "elsewhere/outputs/other").read_text() == "not the job's"
        return {name: path.read_text() for name, path in paths.items()}

    return take


def test_nested_outputs_are_taken_in_order_and_nothing_else_is(outputs, take):
    names = ["a/b/ovečka 1.txt", "job", "outputs/copy", "z"]
    for name in [*reversed(names), "../inputs/input", "../loose"]:
        (outputs / name).parent.mkdir(parents=True, exist_ok=True)
        (outputs / name).write_text(name)
    (outputs / "empty").mkdir()
    assert list(take().items()) == [(name, name) for name in names]
    assert not outputs.parent.exists()


def test_links_and_pipes_are_left_out(outputs, take, tmp_path):
    (outputs / "real").write_text("kept")
    for name, target in {"file": "elsewhere/outputs/other", "folder": "elsewhere", "broken": "gone"}.items():
        (outputs / name).symlink_to(tmp_path / target)
    (outputs / "loop").symlink_to("loop")
    os.mkfifo(outputs / "pipe")
    assert take() == {"real": "kept"}


def test_an_outputs_folder_that_is_a_link_is_not_followed(outputs, take, tmp_path):
    outputs.rmdir()
    outputs.symlink_to(tmp_path / "elsewhere/outputs")
    assert take() == {}


def test_a_job_folder_that_is_a_link_is_not_followed(outputs, take, tmp_path):
    outputs.parent.rename(tmp_path / "aside")
    outputs.parent.symlink_to(tmp_path / "elsewhere")
    assert take() == {}


def test_a_hard_linked_output_cannot_be_changed_afterwards(outputs, tmp_path):
    (tmp_path / "cached").write_text("first")
    for name in "ab":
        (outputs / name).hardlink_to(tmp_path / "cached")
    paths = take_outputs(outputs.parent, tmp_path / "private")
    (tmp_path / "cached").write_text("second")
    assert {name: path.read_text() for name, path in paths.items()} == {"a": "first", "b": "first"}


@pytest.mark.parametrize(
    ("name", "problem"),
    [("\udcff", "not UTF-8"), ("/".join(["x" * 200] * 4), "768 bytes")],
    ids=["bytes", "long"],
)
def test_a_name_that_cannot_be_served_is_refused(outputs, take, name, problem):
    (outputs / name).parent.mkdir(parents=True, exist_ok=True)
    (outputs / name).touch()
    with pytest.raises(Malformed, match=problem):
        take()


def test_too_many_outputs_are_refused(outputs, take, monkeypatch):
    monkeypatch.setattr(folders, "MOST_OUTPUTS", 2)
    for name in "abc":
        (outputs / name).touch()
    with pytest.raises(Malformed, match="more than 2 files"):
        take()


def test_the_content_type_follows_the_name():
    assert [content_type(name) for name in ("a/b.png", "c.json")] == ["image/png", "application/json"]
    unknown = ("output", "a.json.gz", "data:text/html,x")
    assert {content_type(name) for name in unknown} == {"application/octet-stream"}


@pytest.fixture
async def store(tmp_path):
    async with open_store(None, tmp_path / "files", "ledger") as store:
        await store.put("key/inputs/0", b"stored")
        yield store


@pytest.fixture
def stage(store, tmp_path):
    (tmp_path / "scratch").mkdir()
    return JobFiles(
        store, None, tmp_path / "scratch", None, LiveJobs(), lambda: load_settings(None), None, None
    )


JOB = Job(
    "key", "id", Target("m", "1"), 0, (File("a/b", 6, "", "key/inputs/0"), File("c", 6, "", None, b"inline"))
)


async def test_a_model_cannot_alter_a_stored_input(stage, tmp_path):
    assert await stage.place(JOB, tmp_path / "1") == {"a/b": None, "c": b"inline"}
    assert (tmp_path / "1/inputs/a/b").read_bytes() == b"stored"
    (tmp_path / "1/inputs/a/b").write_bytes(b"spoilt")
    assert await stage.fetch(JOB) == {"a/b": b"stored", "c": b"inline"}


async def test_a_lost_input_leaves_no_folder(stage, store, tmp_path):
    await store.delete("key")
    with pytest.raises(NotFound):
        await stage.place(JOB, tmp_path / "1")
    assert not (tmp_path / "1").exists()
    assert list((tmp_path / "scratch").iterdir()) == []


async def test_an_attached_output_is_kept_beside_the_files(store, outputs, tmp_path):
    (outputs / "extra").write_text("file")
    (tmp_path / "scratch").mkdir()
    writer = SimpleNamespace(end=AsyncMock(return_value=True))
    job = JOB._replace(state=State.DONE, outputs=(File("output", 8, "text/plain", None, b"attached"),))
    async with asyncio.TaskGroup() as tasks:
        files = JobFiles(
            store, None, tmp_path / "scratch", writer, LiveJobs(), lambda: load_settings(None), tasks, Mock()
        )
        outputs.parent.rename(tmp_path / "7")
        files.settle([Ending(7, job, Answer(7, folder=True))], tmp_path, set())
    (ended,) = writer.end.call_args.args
    assert {file.name: file.data for file in ended.outputs} == {"extra": b"file", "output": b"attached"}
