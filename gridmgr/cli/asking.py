"""What the commands that ask the daemon share: the question, its errors, and the common options."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from gridmgr.admin import client
from gridmgr.admin.terms import JOB_ID, RefusedError
from gridmgr.cli.configured import admin_socket

NO_ANSWER = 3
Answer = dict[str, Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


class NoAnswerError(click.ClickException):
    exit_code = NO_ANSWER


def plain(value: Any) -> Any:
    """Every text in it, with whatever a terminal might act on spelled out."""
    if isinstance(value, str):
        return (
            value if value.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in value)
        )
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def ask(command: str, timeout: float = 30, /, **fields: object) -> Answer:
    path = admin_socket()
    request = {"command": command} | {name: value for name, value in fields.items() if value is not None}
    try:
        answer: Answer = client.ask(path, request, timeout)
    except RefusedError as error:
        raise click.ClickException(plain(str(error))) from None
    except OSError as error:
        reason = error.strerror or error
        raise NoAnswerError(f"gridmgr does not answer at {path}: {reason}. Try `gridmgr doctor`") from None
    return answer


def show(answer: Answer, as_json: bool, for_people: Callable[[Answer], None]) -> None:
    if as_json:
        click.echo(json.dumps(answer, indent=2))
    else:
        for_people(plain(answer))


def say(answer: Answer, as_json: bool, text: str) -> None:
    show(answer, as_json, lambda _: click.echo(plain(text)))


def offer(command: str, field: str) -> Callable[..., list[str]]:
    """Completes a word from one column of a listing."""

    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
        with context.scope(cleanup=False), suppress(click.ClickException):
            cluster, dot, _ = begun.partition(".")
            narrow = {"cluster": int(cluster)} if command == "jobs" and dot and cluster.isdecimal() else {}
            words = (row[field] for row in ask(command, 2, **narrow)[command])
            return list(
                dict.fromkeys(word for word in words if word.startswith(begun) and word.isprintable())
            )
        return []

    return complete


def job_argument(listing: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.argument("job", callback=_job_id, shell_complete=offer(listing, "job"))


def _job_id(context: click.Context, parameter: click.Parameter, text: str) -> str:
    """As condor_q shows it, or as a user log does: `012.003.000`. A cluster stands for its first job."""
    parts = re.fullmatch(r"\(?([0-9]{1,20})(?:\.([0-9]{1,20})(?:\.0+)?)?\)?", (text or "").strip())
    job = f"{int(parts[1])}.{int(parts[2] or 0)}" if parts else ""
    if not re.fullmatch(JOB_ID, job) and not context.resilient_parsing:
        raise click.BadParameter(f"{text!r} is not CLUSTER.PROC, such as 12.0")
    return job
