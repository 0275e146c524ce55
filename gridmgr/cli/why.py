"""`gridmgr why` and `gridmgr preview`."""

from functools import partial

import click

from gridmgr.cli.asking import Answer, ask, job_argument, json_option, plain, show
from gridmgr.model.wording import moment, span

LINES_SHOWN = 12
_SECTIONS = {"seen": "Seen", "inferred": "Inferred", "unseen": "Not seen"}


@click.command()
@job_argument("jobs")
@click.option("--no-ce", is_flag=True, help="Do not ask the CE.")
@click.option("--full", is_flag=True, help="Show the whole timeline, and every run.")
@json_option
def why(job: str, no_ce: bool, full: bool, as_json: bool) -> None:
    """Explain a job: what happened to it, and what to do.

    JOB is CLUSTER.PROC. It may have left the queue, or be the source of a routed job. The CE is asked
    with the job's own credential.

    \b
    Examples:
      gridmgr why 12.0
      gridmgr why 12.0 --json | jq -r .verdict
    """
    show(ask("why", job=job, ask=not no_ce), as_json, partial(_display, full=full))


def _display(answer: Answer, *, full: bool) -> None:
    from rich.console import RenderableType
    from rich.text import Text

    from gridmgr.cli.tables import bullets, display, heading, table

    parts: list[RenderableType] = [Text(answer["answer"], "bold")]
    for key, title in _SECTIONS.items():
        parts += [heading(title), bullets(answer[key])] if answer[key] else []
    last = slice(None if full else -LINES_SHOWN, None)
    fine = answer["verdict"] in ("healthy", "completed")
    if answer["attempts"] and (full or not fine or len(answer["attempts"]) > 1):
        runs = [_run(number, run, answer["now"]) for number, run in enumerate(answer["attempts"], 1)]
        parts += ["", table([">RUN", "HOST~", "STARTED", ">LENGTH", "END~"], runs[last])]
    if answer["timeline"] and (full or not fine):
        lines = [(moment(line["at"]), _event(line)) for line in answer["timeline"]]
        parts += [
            "",
            table(["TIMELINE" + (" (see --full)" if lines[last] != lines else ""), "~"], lines[last]),
        ]
    parts += [heading("What to do"), bullets(answer["advice"])] if answer["advice"] else []
    display(*parts)


def _run(number: int, run: Answer, now: float) -> list[object]:
    end = f"{run['ending']}: {run['cause']}" if run["cause"] else run["ending"]
    length = span((run["ended"] or now) - run["started"])
    return [number, run["host"], moment(run["started"]), length, end if run["ended"] else "still running"]


def _event(line: Answer) -> str:
    return f"{line['text']} (on {line['host']})" if line["host"] else str(line["text"])


@click.command()
@job_argument("jobs")
@json_option
def preview(job: str, as_json: bool) -> None:
    """Show what would be sent for a job. Nothing is.

    To look before a job goes, submit it with `hold = true`.

    \b
    Example:
      gridmgr preview 12.0
    """
    answer = ask("preview", job=job)
    header = f"# To {answer['endpoint']}, with {answer['credential'] or 'no proxy or token'}"
    lines = [header, *answer["description"].rstrip("\n").split("\n")]
    show(answer, as_json, lambda _: click.echo("\n".join(plain(lines))))
