"""What is read from a task's folder, with no container."""

import json
import math
import os
import tarfile

import pytest

from shepherd.sheep.graphs import LARGEST
from shepherd.sheep.runners.task.files import collect, fill
from shepherd.sheep.runners.task.usage import cgroup_folders, read_cgroup
from shepherd.sheep.workdir import Workdir
from tests.tasks.rig import graph


@pytest.fixture
def job_folder(tmp_path):
    for name in ("inputs", "outputs"):
        (tmp_path / "job" / name).mkdir(parents=True)
    return tmp_path / "job"


@pytest.fixture
def workdir(tmp_path, job_folder):
    fill(workdir := Workdir(tmp_path / "task"), job_folder, "{}")
    return workdir


def collected(workdir, job_folder):
    is_json = collect(workdir, job_folder, notes := [])
    return (
        {file.name: file.read_text() for file in (job_folder / "outputs").iterdir()},
        is_json,
        " ".join(notes),
    )


def plot(workdir, content):
    (workdir.path / "graphs.json").write_text(content if isinstance(content, str) else json.dumps(content))
    graphs = workdir.read_graphs()
    return json.loads(graphs.content), graphs.note


def test_values_that_are_not_finite_become_gaps_and_unknown_keys_are_dropped(workdir):
    written = graph([1, math.nan, math.inf, None, 10**400, -0.5], colour="red")
    assert plot(workdir, [written]) == ([graph([1, None, None, None, None, -0.5])], "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "half-written"),
        ("[" * 100_000, "not JSON"),
        (" " * LARGEST + "[]", "larger than 8 MiB"),
        ({"name": "loss"}, "the file must be a list"),
        ([7], "[0] must be an object"),
        ([graph([1], name=None)], "[0].name must be text"),
        ([graph([1], series="ž")], "[0].series must be a list"),
        ([graph([1]), graph(["1"])], "[1].series[0].y must hold numbers"),
        ([graph([True])], "must hold numbers"),
        ([graph([], series=[{"x": [math.nan], "y": [1]}])], "x must hold finite numbers"),
        ([graph([], series=[{"x": [1, 2], "y": [1]}])], "2 values of x and 1 of y"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_last_good_graphs_stay_with_a_note_until_the_next_good_ones(workdir, content, cause):
    plot(workdir, [graph([3, 2, 1])])
    graphs, note = plot(workdir, content)
    assert (graphs, cause in note, note.isascii()) == ([graph([3, 2, 1])], True, True)
    assert plot(workdir, [graph([4])]) == ([graph([4])], "")


@pytest.mark.parametrize("special", ["link", "pipe"])
def test_links_and_special_files_are_never_read(workdir, job_folder, tmp_path, special):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/file").write_text(json.dumps([graph([1])]))
    (workdir.path / "out").rmdir()
    for name, target in (("graphs.json", "private/file"), ("loss.json", "private/file"), ("out", "private")):
        (workdir.path / name).symlink_to(tmp_path / target) if special == "link" else os.mkfifo(
            workdir.path / name
        )
    assert (workdir.read_graphs().content, workdir.out()) == (b"[]", [])
    with pytest.raises(NotADirectoryError), workdir.open("out/file"):
        pass
    outputs, _, notes = collected(workdir, job_folder)
    assert (outputs, notes.count("not a regular file"), "no longer a folder" in notes) == ({}, 2, True)


@pytest.mark.parametrize(
    ("written", "outputs", "note"),
    [
        ('{"loss": 1}\n', {"output": '{"loss": 1}\n', "output.1": "own"}, "kept as `output.1`"),
        ('{"loss": NaN}', {"output": '{"loss": null}', "output.1": "own"}, "holds NaN"),
        ('{"loss": ', {"loss.json": '{"loss": ', "output": "own"}, "not valid JSON"),
    ],
)
def test_nothing_is_lost_when_the_loss_becomes_the_result(workdir, job_folder, written, outputs, note):
    (workdir.path / "loss.json").write_text(written)
    (workdir.path / "out/output").write_text("own")
    found, is_json, notes = collected(workdir, job_folder)
    assert (found, is_json, note in notes) == (outputs, "output.1" in outputs, True)


def test_a_loss_that_was_saved_with_a_bom_is_the_same_result(workdir, job_folder):
    (workdir.path / "loss.json").write_text('{"loss": 1}\r\n', encoding="utf-8-sig")
    assert collected(workdir, job_folder) == ({"output": '{"loss": 1}'}, True, "")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["weights", "data/caf\udce9"], "not UTF-8"),
        (["weights", "/".join(["long" * 50] * 4)], "768 bytes"),
        (["weights", "a", "b"], "more than 2 files"),
    ],
)
def test_files_that_cannot_all_be_outputs_are_kept_as_one(workdir, job_folder, monkeypatch, names, cause):
    monkeypatch.setattr("shepherd.sheep.runners.task.files._MOST_FILES", 2)
    (workdir.path / "out/link").symlink_to(workdir.path / "params.json")
    for name in names:
        (workdir.path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (workdir.path / "out" / name).write_bytes(b"kept")
    collect(workdir, job_folder, notes := [])
    with tarfile.open(job_folder / "outputs/out.tar") as tar:
        assert {member.name: tar.extractfile(member).read() for member in tar} == dict.fromkeys(
            names, b"kept"
        )
    assert cause in notes[0]


@pytest.mark.parametrize(
    ("lines", "files"),
    [
        (
            ["4:memory:/docker/abc", "3:cpu,cpuacct:/docker/abc", "0::/"],
            {
                "memory/docker/abc/memory.max_usage_in_bytes": "4096\n",
                "cpu,cpuacct/docker/abc/cpuacct.usage": "1500000000\n",
            },
        ),
        (
            ["0::/system.slice/docker-abc.scope"],
            {
                "system.slice/docker-abc.scope/memory.peak": "4096\n",
                "system.slice/docker-abc.scope/cpu.stat": "usage_usec 1500000\nuser_usec 7\n",
            },
        ),
    ],
)
def test_both_versions_of_cgroups_are_read(tmp_path, lines, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert read_cgroup(cgroup_folders(lines, "abc", tmp_path)) == (4096, 1.5)
    assert cgroup_folders(lines, "another", tmp_path) == {}
