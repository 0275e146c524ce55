import re
from pathlib import Path

import pytest

from gridmgr.lifecycle.moves import diagram

ROOT = Path(__file__).parent.parent
PAGES = pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name
)


def test_the_diagram_is_drawn_from_the_table_of_moves():
    assert f"```mermaid\n{diagram()}\n```" in (ROOT / "docs/architecture.md").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@PAGES
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@PAGES
def test_every_python_file_that_is_named_exists(page):
    files = [
        f"/{path.relative_to(ROOT)}" for top in ("gridmgr", "tests") for path in (ROOT / top).rglob("*.py")
    ]
    for name in re.findall(r"`([\w/]+\.py)`", page.read_text()):
        assert any(file.endswith(f"/{name}") for file in files), name
