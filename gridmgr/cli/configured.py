"""Gives a command the configuration of the schedd that the user has chosen."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click


def chosen_schedd() -> str:
    return str(click.get_current_context().find_root().params.get("schedd", ""))


def load_configuration(schedd: str) -> None:
    from gridmgr.settings import config  # not sooner: the bindings end the process over a bad file

    # The bindings would go on with their defaults, which are another pool's.
    root = "" if schedd.startswith("/") else os.environ.get("CONDOR_CONFIG", "")
    if root not in ("", "ONLY_ENV") and not root.rstrip().endswith("|") and not os.access(root, os.R_OK):
        raise config.ConfigError(f"CONDOR_CONFIG names {root}, which cannot be read")
    if schedd:
        config.load(schedd)
    else:
        config.apply_prefixes()


@contextmanager
def configuration() -> Iterator[None]:
    from gridmgr.settings import config

    try:
        load_configuration(chosen_schedd())
        yield
    except config.ConfigError as error:
        raise click.ClickException(str(error)) from None


def admin_socket() -> str:
    from gridmgr.settings import paths

    with configuration():
        return paths.admin_socket()
