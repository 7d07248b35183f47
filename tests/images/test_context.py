"""Which of a folder's files reach the image, and which of them pip is given."""

import tarfile

import pytest

from shepherd.errors import BrokenVersion
from shepherd.images.context import archive, model_files
from shepherd.images.requirements import files_for_pip


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def packed(folder):
    with archive(model_files(folder)) as file, tarfile.open(fileobj=file) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if not member.isdir()}


def test_ignored_files_and_bytecode_stay_out(tmp_path):
    ignore = "\ufeff*.log\r\n# notes\r\n!keep.log\r\n"
    fill(tmp_path, {".dockerignore": ignore, "a.log": "", "keep.log": "", "lib/__pycache__/a.pyc": ""})
    assert set(packed(tmp_path)) == {".dockerignore", "keep.log"}


def test_links_bring_what_they_lead_to(tmp_path):
    fill(tmp_path, {"common/deep/words.txt": "baa", "1/model.py": ""})
    (tmp_path / "1/words.txt").symlink_to("../common/deep/words.txt")
    (tmp_path / "1/lib").symlink_to("../common")
    assert packed(tmp_path / "1") == {"model.py": b"", "words.txt": b"baa", "lib/deep/words.txt": b"baa"}


@pytest.mark.parametrize("target", ["nowhere", "."])
def test_link_that_cannot_be_followed_is_named(tmp_path, target):
    (tmp_path / "weights").symlink_to(target)
    with pytest.raises(BrokenVersion, match="weights"):
        packed(tmp_path)


def test_pip_gets_what_the_requirements_name_and_no_more(tmp_path):
    named = {
        "requirements.txt": "-r lists/base.txt  # for model.py\nnumpy==2.0\n./vendor/shears[sharp]\n",
        "lists/base.txt": "--constraint=pins.txt\n",
        "lists/pins.txt": "",
        "vendor/shears/setup.py": "",
    }
    fill(tmp_path, named | {"model.py": "", "lists/other.txt": ""})
    assert {name for name, path in files_for_pip(model_files(tmp_path)).items() if path.is_file()} == set(
        named
    )
