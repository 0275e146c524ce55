"""Gives a command the configuration of the schedd that the user has chosen."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from gridmgr.settings import config, paths


def chosen_schedd() -> str:
    return str(click.get_current_context().find_root().params.get("schedd", ""))


@contextmanager
def configuration() -> Iterator[None]:
    try:
        if chosen_schedd():
            config.load(chosen_schedd())
        else:
            config.apply_prefixes()
        yield
    except config.ConfigError as error:
        raise click.ClickException(str(error)) from None


def admin_socket() -> str:
    with configuration():
        return paths.admin_socket()
