"""The manual points only at what exists."""

import json
import re
from pathlib import Path

import pytest

from tests.bench import publish

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    """Each as the file that it names, and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


@pytest.mark.parametrize("name", ["architecture.md", "contributing.md"])
def test_the_source_files_that_a_page_names_exist(name):
    named = re.findall(r"`([\w/]+(?:\.py|/))`", prose(ROOT / "docs" / name))
    missing = [
        path
        for path in named
        if not (ROOT / path).exists() and not any((ROOT / "shepherd").rglob(path.rstrip("/")))
    ]
    assert named and missing == []


def test_the_tables_of_figures_are_those_of_the_data_file():
    page, results = publish.PAGE.read_text(), json.loads(publish.DATA.read_text())
    altered = re.sub(r"(?m)^(\| (Work|Missed) \|.*\n)(\|.*\n)+", r"\1", page)
    assert altered != page == publish.with_tables(altered, results)
