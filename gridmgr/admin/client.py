"""Asks the daemon one question. It imports little, so that commands start quickly."""

import json
import socket
from contextlib import suppress
from typing import Any

from gridmgr.admin.terms import VERSION, RefusedError


def ask(socket_path: str, request: dict[str, Any], timeout: float = 10) -> Any:
    """Raises OSError if the daemon does not answer, and RefusedError if it says no."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(socket_path)
        with connection.makefile("rb") as replies:
            with suppress(BrokenPipeError, ConnectionResetError):  # a refusal can come before that is read
                connection.sendall(json.dumps({"version": VERSION, **request}).encode() + b"\n")
            line = replies.readline()
    try:
        reply = json.loads(line)
    except ValueError:
        raise ConnectionError("the connection ended without an answer") from None
    if "error" in reply:
        raise RefusedError(reply["error"]["code"], reply["error"]["message"])
    return reply["result"]
