"""`gridmgr man`: the manual page, made from the commands' help."""

import inspect
from collections.abc import Iterator

import click

from gridmgr import __version__


@click.command()
def man() -> None:
    """Print the manual page, for `man -l -`."""
    click.echo(manual_page(), nl=False)


def manual_page() -> str:
    main = click.get_current_context().find_root().command
    lines = [
        r".\" Made by `gridmgr man`.",
        f'.TH GRIDMGR 1 "" "gridmgr {__version__}"',
        ".SH NAME",
        r"gridmgr \- forward HTCondor grid-universe jobs to compute elements",
        *_describe(click.Context(main, info_name="gridmgr", **main.context_settings)),
        ".SH SEE ALSO",
        "condor_config_val(1), condor_q(1), journalctl(1)",
    ]
    return "\n".join(lines) + "\n"


def _describe(context: click.Context) -> Iterator[str]:
    command = context.command
    yield f".SS {_text(context.command_path)}" if context.parent else ".SH SYNOPSIS"
    yield _text(" ".join([context.command_path, *command.collect_usage_pieces(context)]))
    if not context.parent:
        yield ".SH DESCRIPTION"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        yield ".PP"
        yield from map(_text, paragraph.replace("\b\n", "").splitlines())
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            yield from (".TP", rf"\fB{_text(record[0])}\fR", _text(record[1]))
    if isinstance(command, click.Group):
        if not context.parent:
            yield ".SH COMMANDS"
        for name in command.list_commands(context):
            if (child := command.get_command(context, name)) and not child.hidden:
                yield from _describe(click.Context(child, context, name))


def _text(line: str) -> str:
    return r"\&" + line.replace("\\", r"\e").replace("-", r"\-")
