"""Gets text through blahp unchanged.

blahpd pastes attributes into a command line that it splits with wordexp(3). Its scripts then paste them,
some after an `eval` and an unquoted `echo`, into a bash wrapper. Plain text is passed as it is, as the stock
manager passes it. Anything else is quoted for each of those steps.
"""

import re
import shlex

from gridmgr.model.failures import bad_job

PLAIN = re.compile(r"[A-Za-z0-9_./@%+:=,\x80-\U0010ffff-]*")
_MACRO = re.compile(r"\$\$(?=\()|\$(?=\w{0,32}\()")
# Routes name the account's home so. Of all that blahp's shells would expand, this alone is kept.
_HOME = re.compile(r"(?<!\$)\$(?:HOME\b|\{HOME\})", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def word(text: str) -> str:
    """For an attribute that blahpd pastes in bare."""
    return text if PLAIN.fullmatch(text) else f"'{quoted(text)}'"


def quoted(text: str) -> str:
    """For an attribute that blahpd puts in single quotes. It loses count of them after a backslash."""
    return text.replace("'", "'\"'\"'").replace("\\", "'\\\\'")


class Wrapper:
    """Attributes for the batch systems that run blahp's bash wrapper: all but HTCondor."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._commands: list[str] = []  # blahpd mangles parentheses and ampersands in these

    def arguments(self, arguments: list[str]) -> str:
        return quoted(shlex.join(arguments))

    def command(self, path: str) -> str:
        return word(self._hide(path, '"${%s}"'))

    def stream(self, path: str) -> str:
        return word(self._hide(path, "${%s}"))

    def joined_stream(self, path: str) -> str:
        """Err, where it is Out's file too. Opened twice, each would overwrite the other."""
        return word('/dev/null" 2>&"1')

    def listed(self, path: str) -> str:
        """A name in a list of files, which passes through `read` and `eval`."""
        return self._hide(path, "\\\\${%s}", also=",")

    def copy_folders(self) -> None:
        self._commands.append('function cp { command cp -R "$@"; }')

    def move_into_place(self) -> None:
        """The wrapper's `mv` would drop an output that has no folder, and nest a folder in its namesake."""
        merge = 'if test -d "$1" -a -d "$2"; then command cp -R "$1/." "$2"; else command mv "$1" "$2"; fi'
        self._commands.append(f'function mv {{ test -e "$1" || return; mkdir -p "${{2%/*}}"; {merge}; }}')

    def record_exit(self, path: str) -> None:
        """The file is empty from the start. Only the payload's own exit sets user_retcode."""
        record = f'test -z "$user_retcode" || echo "$1" >"{path}"'
        self._commands += [f'true >"{path}"', f'function exit {{ {record}; builtin exit "$1"; }}']

    def environment(self, variables: dict[str, str]) -> dict[str, str]:
        """The wrapper begins with `export "ENTRY"` for each entry. Call this last."""
        for name in variables:
            if not _VARIABLE.fullmatch(name):
                raise bad_job(f"blahp cannot set the environment variable {name[:80]!r}")
        names = sorted(variables, key=lambda name: name == "HOME")  # the others mean the account's own
        entries = [f"{name}=" + "${HOME}".join(map(_value, _HOME.split(variables[name]))) for name in names]
        own = [f'{name}="{_value(text)}"' for text, name in self._names.items()] + self._commands
        if own:  # after an export that changes nothing, so that the payload sees none of this
            entries.append(f'PATH"; {"; ".join(own)}; : "')
        # Each entry is read twice between double quotes. blahpd escapes only those quotes themselves.
        return {"Environment": _joined([re.sub(r"[\\$`]", r"\\\\\\\g<0>", entry) for entry in entries])}

    def _hide(self, path: str, reference: str, also: str = "/") -> str:
        """Shell variables stand for the awkward parts of a path."""
        parts = path.split("/")
        for place, part in enumerate(parts):
            if also in part or not PLAIN.fullmatch(part):
                parts[place] = reference % self._names.setdefault(part, f"bl_name{len(self._names)}")
        return "/".join(parts)


class SubmitFile(Wrapper):
    """For `batch condor`, where blahp writes an HTCondor submit description."""

    def arguments(self, arguments: list[str]) -> str:
        return _submit_list(arguments)

    def command(self, path: str) -> str:
        return word(_submit_text(path))

    stream = joined_stream = command

    def listed(self, path: str) -> str:
        if "," in path or not PLAIN.fullmatch(path):
            raise bad_job(f"blahp cannot pass the file name {path[:200]!r} to HTCondor")
        return path

    def environment(self, variables: dict[str, str]) -> dict[str, str]:
        entries = _submit_list([f"{name}={text}" for name, text in variables.items()])
        return {"Env": _HOME.sub("$ENV(HOME)", entries)}


def _submit_list(words: list[str]) -> str:
    text = _submit_text(_joined(words)).replace('"', '""')
    return quoted(f' "{text}"') if words else ""  # without the space, blahp would take the quotes off


def _submit_text(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise bad_job(f"blahp cannot pass a line end to HTCondor, in {text[:80]!r}")
    return _MACRO.sub(lambda found: "$$(DOLLARDOLLAR)" if found[0] == "$$" else "$(DOLLAR)", text)


def _value(text: str) -> str:
    """Between double quotes, with no space or pattern for an unquoted `echo` to change."""
    if PLAIN.fullmatch(text):
        return text
    coded = "".join(char if PLAIN.fullmatch(char) else f"\\x{ord(char):02x}" for char in text)
    return f"\"$'{coded}'\""


def _joined(words: list[str]) -> str:
    """HTCondor's syntax for arguments."""
    return " ".join(
        text if text and PLAIN.fullmatch(text) else "'" + text.replace("'", "''") + "'" for text in words
    )
