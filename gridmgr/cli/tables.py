"""How answers look on a terminal. Text never counts as markup."""

import os
import sys
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

UNLIMITED = 10_000
_STYLES = {
    **dict.fromkeys(("up", "running", "ok"), "green"),
    **dict.fromkeys(("down", "bad credential", "held", "FAIL"), "bold red"),
    **dict.fromkeys(("partly down", "paused", "draining", "drained", "at limit", "removing"), "yellow"),
}


def console() -> Console:
    """Nothing is folded for a pipe, so that grep finds whole lines."""
    folded = sys.stdout.isatty() or "COLUMNS" in os.environ
    return Console(markup=False, emoji=False, highlight=False, width=None if folded else UNLIMITED)


def display(*parts: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(part)
    sys.stdout.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def styled(state: str) -> Text:
    return Text(state, _STYLES.get(state.partition(",")[0], ""))


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """A heading that begins with `>` is that of numbers. One that ends in `~` is that of long text."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        title, long = heading.strip(">~"), heading.endswith("~")
        made.add_column(
            title, justify="right" if heading[:1] == ">" else "left", overflow="fold", no_wrap=not long
        )
    for row in rows:
        made.add_row(*map(_cell, row))
    return made


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text("" if value is None else f"{value:,}" if isinstance(value, int) else str(value))


def bullets(texts: Iterable[str | Text]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for text in texts:
        grid.add_row("  -", _cell(text))
    return grid


def heading(title: str) -> Text:
    return Text(f"\n{title}", "bold")
