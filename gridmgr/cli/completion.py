"""`gridmgr completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(shell: str) -> None:
    """Print the script that completes commands, jobs and CEs.

    \b
    Example:
      eval "$(gridmgr completion bash)"
    """
    script = get_completion_class(shell)
    assert script is not None
    click.echo(
        script(click.get_current_context().find_root().command, {}, "gridmgr", "_GRIDMGR_COMPLETE").source()
    )
