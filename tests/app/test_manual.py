import re
from pathlib import Path

import pytest

from calotype_app.help import anchor_of

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def links(page):
    """The file and the anchor of each that is not on the web."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert page.parent != DOCS or file.is_relative_to(DOCS), "Help has only that folder"
        if anchor:
            assert anchor in map(anchor_of, re.findall(r"(?m)^#+ (.*)", prose(file))), file


@pytest.mark.parametrize("start", [ROOT / "README.md", DOCS / "index.md"], ids=["readme", "help"])
def test_the_contents_name_every_page(start):
    assert {start, *(file for file, _ in links(start))} >= set(DOCS.glob("*.md"))
