"""`gridmgr pause`, `drain`, `resume`, `probe`, `release` and `reload`."""

import time
from typing import Any

import click

from gridmgr.cli.asking import Answer, ask, json_option, offer, say, show
from gridmgr.cli.configured import configuration
from gridmgr.model.wording import count

endpoint_argument = click.argument(
    "endpoint", nargs=-1, required=True, shell_complete=offer("endpoints", "endpoint")
)
reason_option = click.option("--reason", default="", help="Shown to users whose jobs wait.")


def _naming(words: tuple[str, ...]) -> dict[str, Any]:
    """A whole GridResource is put in its normal form, so that it also names a CE that has no jobs yet."""
    from gridmgr.cli.resources import resource_of
    from gridmgr.model.failures import FailedError

    text = " ".join(words).strip()
    try:
        with configuration():
            return {"endpoint": resource_of(text).name, "exact": True}
    except FailedError:
        return {"endpoint": text}


def _paused(answer: Answer) -> str:
    text = f"No new jobs go to {answer['endpoint']}, which has {count(answer['submitted'], 'job')}."
    if not answer["known"]:
        text += " No job has used that name lately: check its spelling."
    return text if answer["saved"] else f"{text} The database fails, so this may not outlast a restart."


@click.command()
@endpoint_argument
@reason_option
@json_option
def pause(endpoint: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Send no new jobs to a CE, until `resume`.

    Polling, output and removals go on, and the pause outlasts restarts. ENDPOINT is a GridResource,
    or a part of a name that `gridmgr endpoints` lists.

    \b
    Example:
      gridmgr pause ce1.example --reason "downtime until 14:00"
    """
    answer = ask("pause", reason=reason, **_naming(endpoint))
    say(answer, as_json, _paused(answer))


@click.command()
@endpoint_argument
@reason_option
@click.option("--wait", is_flag=True, help="Return only when no job is left there.")
@json_option
def drain(endpoint: tuple[str, ...], reason: str, wait: bool, as_json: bool) -> None:
    """Pause a CE, and follow its jobs until none is left.

    Its state is `draining`, and then `drained`. `resume` ends either.

    \b
    Example:
      gridmgr drain ce1.example --wait
    """
    answer = ask("drain", reason=reason, **_naming(endpoint))
    while wait and answer["submitted"]:
        time.sleep(1)
        name = answer["endpoint"]
        rows = [row for row in ask("endpoints", endpoint=name)["endpoints"] if row["endpoint"] == name]
        if not any(row["pause"] for row in rows):
            raise click.ClickException("The CE was resumed before it had drained")
        answer["submitted"] = sum(row["submitted"] for row in rows)
    say(answer, as_json, _paused(answer))


@click.command()
@endpoint_argument
@json_option
def resume(endpoint: tuple[str, ...], as_json: bool) -> None:
    """Let jobs go to a paused or drained CE again.

    \b
    Example:
      gridmgr resume ce1.example
    """
    answer = ask("resume", **_naming(endpoint))
    name = answer["endpoint"]
    say(answer, as_json, f"Jobs go to {name} again." if answer["was_paused"] else f"{name} was not paused.")


@click.command()
@endpoint_argument
@json_option
def probe(endpoint: tuple[str, ...], as_json: bool) -> None:
    """Ask a CE now whether it is up.

    It is asked with its jobs' credentials. The exit code is 1 if it fails for any.

    \b
    Example:
      gridmgr probe ce1.example
    """

    def display(answer: Answer) -> None:
        for each in answer["probes"]:
            outcome = f"fails: {each['error']}" if each["error"] else f"answers in {each['seconds']:.2f} s"
            click.echo(f"For {each['user']}, {answer['endpoint']} {outcome}")

    answer = ask("probe", **_naming(endpoint))
    show(answer, as_json, display)
    click.get_current_context().exit(int(any(each["error"] for each in answer["probes"])))


@click.command()
@click.argument("incident", shell_complete=offer("incidents", "incident"))
@json_option
def release(incident: str, as_json: bool) -> None:
    """Release the held jobs of an incident.

    As with condor_release, a job whose copy has failed or vanished starts again from the beginning.

    \b
    Example:
      gridmgr release 3f2a9c1e
    """
    answer = ask("release", 600, incident=incident)
    others = f" Not held, and left alone: {answer['not_held']:,}." if answer["not_held"] else ""
    say(answer, as_json, f"Released {count(answer['released'], 'job')}.{others}")


@click.command()
@json_option
def reload(as_json: bool) -> None:
    """Read the configuration again, and say if it is bad.

    \b
    Example:
      gridmgr reload
    """
    say(ask("reload", 90), as_json, "The configuration is reloaded.")
