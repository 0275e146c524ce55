"""`gridmgr condor-config`."""

import click

from gridmgr.cli.configured import configuration
from gridmgr.settings.snippet import snippet


@click.command("condor-config")
def condor_config() -> None:
    """Print the snippet for config.d that gives jobs to gridmgr."""
    with configuration():
        click.echo(snippet(), nl=False)
