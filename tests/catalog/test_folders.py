import re
import shutil

import pytest

from shepherd.catalog.edits import Edits
from shepherd.catalog.folders import models, sources


def revision(folder):
    """As a node sees it first."""
    return (found := sources(folder)) and Edits().revision(found)


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("a") as file:
            file.write("# more\n")


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "m/1", "model.py", "lib/helper.py", "env/pyvenv.cfg")
    return tmp_path / "m/1"


@pytest.mark.parametrize("name", ["model.py", "lib/helper.py", "new.py", "requirements.txt"])
def test_python_files_and_requirements_make_the_revision(folder, name):
    before = revision(folder)
    write(folder, name)
    assert revision(folder) != before


def test_other_files_do_not(folder):
    before = revision(folder)
    write(folder, "weights.bin", "Dockerfile", "__pycache__/a.py", ".git/a.py", ".#model.py", "env/lib/a.py")
    (folder / "model.py").touch()
    (folder / "broken.py").symlink_to("gone")
    assert revision(folder) == before


def test_a_revision_depends_on_names_and_content_but_not_on_the_place(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert re.fullmatch("sha256:[0-9a-f]{64}", revision(folder))
    assert revision(copy) == revision(folder)
    (copy / "lib/helper.py").rename(copy / "lib/renamed.py")
    assert revision(copy) != revision(folder)


def test_an_edit_counts_in_a_folder_that_is_itself_a_virtual_environment(folder):
    write(folder, "pyvenv.cfg")
    before = revision(folder)
    write(folder, "model.py")
    assert revision(folder) != before


def test_a_version_needs_a_model_file_and_may_be_a_link(folder):
    (folder.parent / "latest").symlink_to("1")
    assert revision(folder.parent / "latest") == revision(folder)
    assert revision(folder / "lib") is None


def test_a_link_that_cannot_be_followed_hides_no_model(folder, tmp_path):
    (tmp_path / "stray").symlink_to("x" * 300)
    assert list(models(tmp_path)) == ["m"]


class Watched:
    def __init__(self, folder):
        self.folder, self.edits = folder, Edits()
        self.revision = self.edits.revision(sources(folder))

    def is_edit(self, *names):
        write(self.folder, *names)
        before, self.revision = self.revision, self.edits.revision(sources(self.folder))
        return self.revision != before

    def load_is_edit(self, *names):
        with self.edits.loading():
            return self.is_edit(*names)


def test_what_a_load_writes_rewrites_or_removes_again_is_no_edit(folder):
    watched = Watched(folder)
    assert not watched.load_is_edit("made/a.py", "made/b.py")
    (folder / "made/a.py").unlink()
    assert not watched.load_is_edit("made/b.py", "made/c.py")
    assert watched.is_edit("made/b.py")


def test_a_new_file_counts_once_a_load_could_have_read_it(folder):
    watched = Watched(folder)
    assert watched.is_edit("before_any_load.py")
    watched.load_is_edit()
    assert [watched.is_edit("new.py"), watched.is_edit("new.py"), watched.load_is_edit()] == [False] * 3
    assert watched.is_edit("new.py")
    assert watched.is_edit("requirements.txt")


def test_an_old_file_that_every_load_rewrites_soon_stops_counting(folder):
    watched = Watched(folder)
    assert [watched.load_is_edit("lib/helper.py") for _ in range(4)] == [True, True, False, False]


def test_a_persons_edits_during_loads_count(folder):
    watched = Watched(folder)
    assert all(
        watched.load_is_edit(name) for name in ["model.py", "model.py", "model.py", "lib/helper.py"] * 3
    )
