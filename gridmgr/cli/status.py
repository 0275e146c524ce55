"""`gridmgr status`."""

import json

import click

from gridmgr.admin.client import ask
from gridmgr.cli.configured import admin_socket


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
def status(as_json: bool) -> None:
    """Show how the daemon is doing. Exits with 0 only if it answers."""
    path = admin_socket()
    try:
        answer = ask(path, {"command": "status"})
    except OSError as error:
        raise click.ClickException(f"gridmgr does not answer at {path}: {error}") from None
    click.echo(json.dumps(answer) if as_json else f"{answer['schedd']}: {answer['jobs']} jobs")
