"""`gridmgr doctor`. It needs no daemon."""

import json
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import click

from gridmgr.cli.asking import json_option, offer, plain
from gridmgr.cli.configured import chosen_schedd, load_configuration

if TYPE_CHECKING:
    from gridmgr.model.inquiry import Check

_FILE = click.Path(readable=False, resolve_path=True)


@click.command()
@click.argument("resource", nargs=-1, shell_complete=offer("endpoints", "endpoint"))
@click.option("--proxy", type=_FILE, help="A proxy to present to the CE.")
@click.option("--token", type=_FILE, help="A file with a token to present to the CE.")
@click.option(
    "--timeout", default=20, type=click.IntRange(1), show_default=True, help="Seconds for each step."
)
@json_option
def doctor(
    resource: tuple[str, ...], proxy: str | None, token: str | None, timeout: int, as_json: bool
) -> None:
    """Check the set-up, or a CE, and say how to mend it.

    Alone, it checks the configuration, the schedd, the snippet, permissions and the daemon: run it as
    whoever starts the daemon. With a RESOURCE, written as in `grid_resource`, it checks that CE step by
    step: run it as the jobs' owner. It exits with 1 if a check fails.

    \b
    Examples:
      gridmgr doctor
      gridmgr doctor condor ce1.example ce1.example:9619 --token ~/token
      gridmgr doctor batch slurm pilot@login.example
    """
    import msgspec

    from gridmgr.cli import tables
    from gridmgr.cli.doctor.apart import run_apart

    if (proxy or token) and not resource:
        raise click.UsageError("--proxy and --token are for a RESOURCE")
    steps = partial(_checks, chosen_schedd(), " ".join(resource), proxy or "", token or "")
    checks = list(run_apart(steps, timeout))
    passed = all(check.passed for check in checks)
    if as_json:
        click.echo(json.dumps({"passed": passed, "checks": msgspec.to_builtins(checks)}, indent=2))
    else:
        rows = [
            (tables.styled("ok" if each.passed else "FAIL"), each.step, "\n".join(plain(texts)))
            for each in checks
            for texts in [[each.detail, f"Fix: {each.fix}"] if each.fix else [each.detail]]
        ]
        tables.display(tables.table(["", "CHECK", "RESULT~"], rows))
    click.get_current_context().exit(0 if passed else 1)


def _checks(schedd: str, resource: str, proxy: str, token: str) -> Iterator["Check"]:
    from gridmgr.cli.doctor.apart import IfSilent
    from gridmgr.model.inquiry import Check

    yield IfSilent("configuration", False, "reading it", "Look for a command in it that hangs.")
    # The bindings read the configuration as they are imported.
    from gridmgr.cli.doctor import host, remote
    from gridmgr.settings.config import ConfigError

    try:
        load_configuration(schedd)
        yield from remote.checks(resource, proxy, token) if resource else host.checks()
    except ConfigError as error:
        yield Check("configuration", False, str(error), "Change that setting.")
