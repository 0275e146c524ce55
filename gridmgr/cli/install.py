"""`gridmgr install`: puts the unit, the snippet and the manual page in place, or takes them away."""

import difflib
import os
import socket
import sys
from pathlib import Path

import click

from gridmgr.cli.configured import chosen_schedd, configuration
from gridmgr.cli.man import manual_page
from gridmgr.process.root.accounts import daemon_account
from gridmgr.process.root.trust import require_trusted_code
from gridmgr.settings import config, paths, values
from gridmgr.settings.read import extra_schedds
from gridmgr.settings.snippet import shipped, snippet

UNIT = Path("/etc/systemd/system/gridmgr.service")
MANUAL = Path("/usr/local/share/man/man1/gridmgr.1")
SNIPPET = "99-gridmgr.conf"

_MARK = "Made by `gridmgr "


@click.command()
@click.option("--undo", is_flag=True, help="Remove the files. The state folder stays.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def install(undo: bool, dry_run: bool, yes: bool) -> None:
    """Install the systemd unit, the condor_config snippet and the manual page.

    It shows the changes and asks first, and starts or reloads nothing. Run it again after an upgrade.
    """
    with configuration():
        if not undo:
            require_trusted_code(daemon_account())
        wanted = {UNIT: _unit(), MANUAL: manual_page(), **_snippets(undo=undo)}
    try:
        changes = _shown(dict.fromkeys(wanted, "") if undo else wanted)
        if not changes:
            click.echo("Nothing to change.")
        elif not dry_run and (yes or click.confirm("Make these changes?", abort=True)):
            _apply(changes)
            click.echo("Done. Now run:\n  systemctl daemon-reload\n  condor_reconfig")
            click.echo("" if undo else "  systemctl enable gridmgr\n  systemctl restart gridmgr\n", nl=False)
    except OSError as error:
        raise click.ClickException(f"Cannot change {error.filename}: {error.strerror}") from None


def _unit() -> str:
    schedd = ["--schedd", chosen_schedd()] if chosen_schedd() else []
    command = [sys.executable, "-I", "-m", "gridmgr", *schedd, "run"]
    root_file = os.environ.get("CONDOR_CONFIG", "")
    environment = _quoted(f"CONDOR_CONFIG={os.path.abspath(root_file)}") if os.path.isfile(root_file) else ""
    template = shipped("systemd/gridmgr.service").read_text()
    return template.replace("@COMMAND@", " ".join(map(_quoted, command))).replace(
        "@ENVIRONMENT@", environment
    )


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"' if escaped != word or " " in word or "'" in word else word


def _snippets(*, undo: bool) -> dict[Path, str]:
    """One for each condor_config. Schedds with local names share theirs."""
    found = {}
    for other in ("", *sorted(extra_schedds(), key=os.path.isabs)):
        if other:
            config.load(other)
        if undo and _answers(paths.admin_socket()):
            raise config.ConfigError(
                "gridmgr is running, and without the snippet its jobs would have two managers. "
                "Run `systemctl disable --now gridmgr` first"
            )
        folders = values.words(config.text("LOCAL_CONFIG_DIR"))
        if not folders:
            raise config.ConfigError("LOCAL_CONFIG_DIR is not set, so there is no folder for the snippet")
        found[Path(folders[-1], SNIPPET)] = snippet()
    return found


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return not probe.connect_ex(path)


def _shown(wanted: dict[Path, str]) -> dict[Path, str]:
    """Those that differ from what is there. Empty text stands for no file."""
    changes = {}
    for path, new in wanted.items():
        old = path.read_text(errors="replace") if path.exists() else ""
        if old and _MARK not in old.partition("\n")[0]:
            raise click.ClickException(f"{path} was not made by gridmgr. Move it away first")
        if old != new:
            changes[path] = new
            click.secho(f"{'Remove' if not new else 'Change' if old else 'Create'} {path}", bold=True)
            if new and path != MANUAL:
                for line in list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]:
                    click.secho(line, fg={"+": "green", "-": "red"}.get(line[0]))
    return changes


def _apply(changes: dict[Path, str]) -> None:
    os.umask(0o022)
    for path, text in changes.items():
        if text:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}~")  # a name that HTCondor and systemd skip
            draft.unlink(missing_ok=True)
            with draft.open("x") as file:
                file.write(text)
            draft.replace(path)
        else:
            path.unlink()
