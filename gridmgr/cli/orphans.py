"""`gridmgr orphans`, and what can be done with one."""

import time
from typing import Any

import click

from gridmgr.cli.asking import Answer, ask, job_argument, json_option, plain, say, show
from gridmgr.cli.listings import listing, when

PATIENCE = 10


@click.group(invoke_without_command=True)
@json_option
def orphans(as_json: bool) -> None:
    """List copies at CEs whose jobs have left the queue.

    gridmgr goes on trying to cancel each, until it succeeds or you forget it.

    \b
    Examples:
      gridmgr orphans
      gridmgr orphans cancel 12.0
    """
    if click.get_current_context().invoked_subcommand is None:
        headings = ["JOB", "USER", "COPY~", "NEXT TRY", "LAST ERROR~"]
        show(ask("orphans"), as_json, listing("orphans", headings, _orphan))


def _orphan(row: Answer, now: float) -> list[Any]:
    copy = row["remote_id"] or f"perhaps one at {row['endpoint']}"
    return [row["job"], row["user"], copy, when(row["next_try"], now) or "under way", row["reason"]]


@orphans.command()
@job_argument("orphans")
@json_option
def cancel(job: str, as_json: bool) -> None:
    """Try now to cancel a job's orphan.

    It exits with 1 if the copy is still there after ten seconds.

    \b
    Example:
      gridmgr orphans cancel 12.0
    """
    answer, deadline = ask("cancel", job=job), time.monotonic() + PATIENCE
    while left := ask("orphans", job=job)["orphans"]:
        if time.monotonic() > deadline:
            reason = left[0]["reason"] or "the CE has not answered"
            raise click.ClickException(
                plain(f"The copy of job {job} is still listed, and tries go on: {reason}")
            )
        time.sleep(0.25)
    say(answer, as_json, f"Nothing of job {job} is left at the CE.")


@orphans.command()
@job_argument("orphans")
@json_option
def forget(job: str, as_json: bool) -> None:
    """Give up on a job's orphan. The copy may run on at the CE.

    \b
    Example:
      gridmgr orphans forget 12.0
    """
    answer = ask("forget", job=job)
    copies = ", ".join(copy or "a copy with no id" for copy in answer["copies"])
    say(answer, as_json, f"Forgotten, and perhaps still at the CE: {copies}")
