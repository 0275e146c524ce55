from pathlib import Path

from gridmgr.lifecycle.moves import diagram

ROOT = Path(__file__).parent.parent


def test_the_diagram_is_drawn_from_the_table_of_moves():
    assert f"```mermaid\n{diagram()}\n```" in (ROOT / "docs/architecture.md").read_text()
