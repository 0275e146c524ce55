"""Asks the daemon one question. It imports little, so that commands start quickly."""

import json
import socket
from typing import Any

VERSION = 1


def ask(socket_path: str, request: dict[str, Any], timeout: float = 10) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(socket_path)
        connection.sendall(json.dumps({"version": VERSION, **request}).encode() + b"\n")
        with connection.makefile("rb") as replies:
            line = replies.readline()
    if not line:
        raise ConnectionResetError("the daemon closed the connection")
    return json.loads(line)["result"]
