"""`gridmgr status` and `gridmgr top`."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from gridmgr.admin.terms import STAGES
from gridmgr.cli.asking import Answer, ask, json_option, plain, show
from gridmgr.model.wording import count, span

if TYPE_CHECKING:
    from rich.console import RenderableType

ENDPOINTS_SHOWN = 12
CONCERNS_SHOWN = 6
LONGEST_CONCERN = 300


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show health, endpoints and what needs attention.

    It exits with 0 only if the daemon answers.

    \b
    Examples:
      gridmgr status
      gridmgr status --json | jq .jobs.held
    """
    show(ask("status", 10), as_json, _display)


@click.command()
@click.option(
    "--interval", "-n", default=2.0, type=click.FloatRange(0.2, 3600), help="Seconds between updates."
)
def top(interval: float) -> None:
    """Show the status live, until Ctrl-C.

    \b
    Example:
      gridmgr top -n 5
    """
    from rich.console import Group
    from rich.live import Live

    from gridmgr.cli import tables

    if not sys.stdout.isatty():
        raise click.UsageError("top needs a terminal. `gridmgr status` prints the same once")
    screen = tables.console()
    with suppress(KeyboardInterrupt), Live(console=screen, screen=True, auto_refresh=False) as live:
        while True:
            try:
                parts = _screen(plain(ask("status", 10)), max(screen.height - 2 * CONCERNS_SHOWN - 8, 5))
            except click.ClickException as error:
                parts = [error.message]
            live.update(Group(time.strftime("%H:%M:%S"), *parts), refresh=True)
            time.sleep(interval)


def _display(answer: Answer) -> None:
    from gridmgr.cli import tables

    tables.display(*_screen(answer, ENDPOINTS_SHOWN))


def _screen(answer: Answer, rows: int) -> list["RenderableType"]:
    from rich.text import Text

    from gridmgr.cli import tables

    jobs, endpoints, concerns = answer["jobs"], answer["endpoints"], answer["attention"]
    health = ("healthy", "green") if answer["healthy"] else ("in trouble", "bold red")
    age = span(answer["now"] - answer["started_at"])
    stages = [stage for stage in STAGES if jobs[stage] or stage in ("waiting", "idle", "running", "held")]
    whose = f" of {answer['only_user']}" if answer["only_user"] else ""
    parts: list[RenderableType] = [
        Text.assemble(f"gridmgr {answer['version']} for {answer['schedd']}: ", health, f", up for {age}"),
        Text(f"{count(jobs['total'], 'job')}{whose}, {count(answer['orphans'], 'orphan')}"),
    ]
    if endpoints:
        cells = (
            [row["endpoint"], tables.styled(row["condition"]), *(row["jobs"][stage] for stage in stages)]
            for row in endpoints[:rows]
        )
        parts += ["", tables.table(["ENDPOINT~", "STATE", *(f">{stage.upper()}" for stage in stages)], cells)]
    if len(endpoints) > rows:
        parts.append(f"and {len(endpoints) - rows:,} more: see `gridmgr endpoints`")
    if not concerns:
        return [*parts, "\nNothing needs attention."]
    lines = [
        Text.assemble(_short(concern["text"]), (f"\nSee: {concern['command']}", "dim"))
        for concern in concerns[:CONCERNS_SHOWN]
    ]
    if len(concerns) > CONCERNS_SHOWN:
        lines.append(Text("and more: see `gridmgr status --json`"))
    return [*parts, tables.heading("Needs attention"), tables.bullets(lines)]


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_CONCERN else f"{text[:LONGEST_CONCERN]}..."
