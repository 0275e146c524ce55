"""The command line. A command's module is imported only when it is used, so each starts quickly."""

from pkgutil import resolve_name

import click

from gridmgr import __version__

COMMANDS = {
    "status": "status:status",
    "why": "why:why",
    "top": "status:top",
    "jobs": "listings:jobs",
    "endpoints": "listings:endpoints",
    "credentials": "listings:credentials",
    "incidents": "listings:incidents",
    "orphans": "orphans:orphans",
    "pause": "actions:pause",
    "drain": "actions:drain",
    "resume": "actions:resume",
    "probe": "actions:probe",
    "release": "actions:release",
    "reload": "actions:reload",
    "preview": "why:preview",
    "doctor": "doctor:doctor",
    "run": "run:run",
    "condor-config": "condor_config:condor_config",
    "install": "install:install",
    "man": "man:man",
    "completion": "completion:completion",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"{__name__}.{COMMANDS[cmd_name]}") if cmd_name in COMMANDS else None


@click.group("gridmgr", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="gridmgr %(version)s")
@click.option(
    "--schedd",
    default="",
    metavar="SCHEDD",
    help="Another schedd on this host: its local name, or the path of its condor_config.",
)
def main(schedd: str) -> None:
    """Forward HTCondor grid-universe jobs to compute elements.

    Every command reads the HTCondor configuration that CONDOR_CONFIG names, or else the system's.
    """
