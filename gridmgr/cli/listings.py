"""`gridmgr jobs`, `endpoints`, `credentials` and `incidents`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from gridmgr.admin.terms import MAX_ROWS, STAGES
from gridmgr.cli.asking import Answer, ask, json_option, offer, show
from gridmgr.model.wording import relative, span


def listing(
    name: str, headings: Sequence[str], cells: Callable[[Answer, float], list[Any]]
) -> Callable[[Answer], None]:
    def display(answer: Answer) -> None:
        from gridmgr.cli import tables

        if not (rows := answer[name]):
            return click.echo(f"No {name}.")
        made = [cells(row, answer["now"]) for row in rows]
        if "STATE" in headings:
            for row in made:
                row[headings.index("STATE")] = tables.styled(row[headings.index("STATE")])
        tables.display(tables.table(headings, made))
        if answer["total"] > len(rows):
            click.echo(f"These are the first {len(rows):,} of {answer['total']:,}.", err=True)
        return None

    return display


def when(at: float | None, now: float) -> str:
    return relative(at, now) if at else ""


@click.command()
@click.argument("cluster", required=False, type=click.IntRange(1, 2**31))
@click.option("--state", "-s", "states", multiple=True, type=click.Choice(STAGES, case_sensitive=False))
@click.option(
    "--endpoint", "-e", shell_complete=offer("endpoints", "endpoint"), help="A part of the CE's name."
)
@click.option("--user", "-u", help="The owner's account.")
@click.option(
    "--cause", shell_complete=offer("incidents", "cause"), help="What holds it up, such as `input`."
)
@click.option(
    "--incident", shell_complete=offer("incidents", "incident"), help="An id from `gridmgr incidents`."
)
@click.option(
    "--limit", default=100, type=click.IntRange(0), show_default=True, help="Jobs to show; 0 for all."
)
@json_option
def jobs(limit: int, as_json: bool, **filters: object) -> None:
    """List the jobs that pass every filter.

    \b
    Examples:
      gridmgr jobs --state held --user alice
      gridmgr jobs --endpoint ce1.example --limit 0 --json
    """
    answer = page = ask("jobs", limit=min(limit or MAX_ROWS, MAX_ROWS), **filters)
    while page["total"] > len(page["jobs"]) and (not limit or len(answer["jobs"]) < limit):
        wanted = min(limit - len(answer["jobs"]), MAX_ROWS) if limit else MAX_ROWS
        page = ask("jobs", limit=wanted, after=page["jobs"][-1]["job"], **filters)
        answer = answer | {"jobs": answer["jobs"] + page["jobs"]}
    show(answer, as_json, listing("jobs", ["JOB", "USER", "STATE", ">FOR", "ENDPOINT~", "REASON~"], _job))


def _job(row: Answer, now: float) -> list[Any]:
    return [row["job"], row["user"], row["state"], span(now - row["since"]), row["endpoint"], row["reason"]]


@click.command()
@click.argument("endpoint", required=False, shell_complete=offer("endpoints", "endpoint"))
@json_option
def endpoints(endpoint: str | None, as_json: bool) -> None:
    """List each user's line to each CE.

    \b
    Examples:
      gridmgr endpoints
      gridmgr endpoints ce1.example --json
    """
    headings = ["ENDPOINT~", "USER", "STATE", ">AT CE", ">LIMIT", ">WAITING", "POLLED", "DETAIL~"]
    show(ask("endpoints", endpoint=endpoint), as_json, listing("endpoints", headings, _endpoint))


def _endpoint(row: Answer, now: float) -> list[Any]:
    details = []
    if row["error"]:
        probe = when(row["next_probe"], now) if row["next_probe"] > now else "under way"
        details.append(f"failing for {span(now - row['down_since'])}, next probe {probe}: {row['error']}")
    if pause := row["pause"]:
        details.append(f"paused by {pause['by']} {when(pause['at'], now)}: {pause['reason']}".rstrip(": "))
    counts = [row[key] for key in ("endpoint", "user", "condition", "submitted", "limit", "waiting")]
    return [*counts, when(row["answered_at"], now), "; ".join(details) or row["credential"]]


@click.command()
@json_option
def credentials(as_json: bool) -> None:
    """List proxies and tokens, the first to expire first.

    Where jobs have their own copies of one credential, FILE is the copy that ends first.

    \b
    Example:
      gridmgr credentials
    """
    headings = ["USER", "CREDENTIAL~", "EXPIRES", ">JOBS", "FILE~"]
    show(ask("credentials"), as_json, listing("credentials", headings, _credential))


def _credential(row: Answer, now: float) -> list[Any]:
    return [row["user"], row["subject"], when(row["expires"], now) or "never", row["jobs"], row["file"]]


@click.command()
@json_option
def incidents(as_json: bool) -> None:
    """List what holds jobs up, one row for each cause.

    \b
    Examples:
      gridmgr incidents
      gridmgr jobs --incident 3f2a9c1e
      gridmgr release 3f2a9c1e
    """
    headings = ["INCIDENT", "CAUSE", ">HELD", ">RETRYING", "SINCE", "ENDPOINT~", "EXAMPLE~"]
    show(ask("incidents"), as_json, listing("incidents", headings, _incident))


def _incident(row: Answer, now: float) -> list[Any]:
    counts = [row[key] for key in ("incident", "cause", "held", "retrying")]
    return [*counts, when(row["first"], now), row["endpoint"], f"{row['job']}: {row['reason']}"]
