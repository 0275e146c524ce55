"""`gridmgr run`."""

import sys

import click

from gridmgr.cli.configured import chosen_schedd


@click.command()
def run() -> None:
    """Run the daemon in the foreground.

    SIGHUP reloads the configuration. SIGTERM stops the daemon, and leaves jobs running at their CEs.
    """
    # structlog and httpx load rich wherever it is installed, which would cost every process megabytes.
    sys.modules["rich"] = None  # type: ignore[assignment]
    from gridmgr.process.root.start import start

    sys.exit(start(chosen_schedd()))
