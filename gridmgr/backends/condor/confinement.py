"""Runs a download in a child process that can write only to the folders it is given.

The bindings put each file wherever the CE's ad says, and any user can name a CE of their own.
"""

import ctypes
import os
import platform
import signal
import struct
from collections.abc import Callable, Mapping
from pathlib import Path

from gridmgr.backends.manifest import output_error

# Under Landlock, a file that was to have mode 755 is left with this one.
MODE_OF_EXECUTABLES = 0o200

_UNAVAILABLE = 2
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND = 0x1, 0x20, 0x1000
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ALL_BUT_READING, _TRUNCATE = 0x1FF3, 0x4000
_FILES_AND_FOLDERS = 0x1B2  # write, remove and make them
# The system call behind chmod(), and which of its arguments is the mode.
_CHMOD = {"x86_64": (90, 1), "aarch64": (53, 2), "ppc64le": (15, 1)}

_libc = ctypes.CDLL(None, use_errno=True)

Folders = Mapping[str, Path]


def run(download: Callable[[], None], root: Path, folders: Folders) -> str | None:
    """Call `download` in the empty folder `root`, where it finds `folders` by name. Returns its error."""
    reasons = []
    for number, confine in enumerate(METHODS):
        (place := root / str(number)).mkdir()
        code, message = _in_child(confine, place, folders, download)
        if code != _UNAVAILABLE:
            return (message or f"the transfer ended with status {code}") if code else None
        reasons.append(message)
    raise output_error(
        "output is fetched only on a host with user namespaces or Landlock, "
        f"and this one offers neither ({'; '.join(reasons)})",
    )


def _in_child(
    confine: Callable[[Path, Folders], None], root: Path, folders: Folders, download: Callable[[], None]
) -> tuple[int, str]:
    reader, writer = os.pipe()
    if not (child := os.fork()):
        code = _UNAVAILABLE
        try:
            _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            confine(root, folders)
            code = 1
            download()
            code = 0
        except Exception as error:
            os.write(writer, str(error).encode(errors="replace")[:4000])
        finally:
            os._exit(code)
    os.close(writer)
    with open(reader, errors="replace") as pipe:
        message = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), message


def _call(function: str, *arguments: int | bytes | None) -> int:
    wide = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    if (result := int(getattr(_libc, function)(*wide))) < 0:
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _namespace(root: Path, folders: Folders) -> None:
    """Nothing but the folders exists for the child."""
    user, group = os.geteuid(), os.getegid()
    _call("prctl", _PR_SET_DUMPABLE, 1, 0, 0, 0)  # or the maps belong to root
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    _call("mount", b"none", bytes(root), b"tmpfs", 0, None)
    for name, folder in folders.items():
        (root / name).mkdir()
        _call("mount", bytes(folder), bytes(root / name), None, _MS_BIND, None)
    _call("mount", None, bytes(root), None, _MS_REMOUNT | _MS_BIND | _MS_RDONLY, None)
    os.chroot(root)
    os.chdir("/")


def _landlock(root: Path, folders: Folders) -> None:
    truncate = _TRUNCATE if _call("syscall", _CREATE_RULESET, None, 0, 1) >= 3 else 0
    rules = _call("syscall", _CREATE_RULESET, struct.pack("=Q", _ALL_BUT_READING | truncate), 8, 0)
    for name, folder in folders.items():
        (root / name).symlink_to(folder)
        handle = os.open(folder, os.O_PATH)
        _call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", _FILES_AND_FOLDERS | truncate, handle), 0)
        os.close(handle)
    os.chdir(root)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, rules, 0)
    _ignore_chmod_755()


def _ignore_chmod_755() -> None:
    """Landlock allows chmod, and HTCondor does this one to a file named like Cmd even if it is barred."""
    if platform.machine() not in _CHMOD:
        raise OSError(f"no system call filter for {platform.machine()}")
    call, argument = _CHMOD[platform.machine()]
    load, skip_unless, answer, allow, pretend = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
    program = [
        (load, 0, 0, 0),
        (skip_unless, 0, 3, call),
        (load, 0, 0, 16 + 8 * argument),
        (skip_unless, 0, 1, 0o755),
        (answer, 0, 0, pretend),
        (answer, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in program))
    _call("prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
    os.umask(0o600 & ~MODE_OF_EXECUTABLES)


METHODS = (_namespace, _landlock)
