"""Sends requests to the supervisor of a running lab, over its control socket."""

import json
import logging
import os
import socket
from typing import Any

from lifecycle.errors import LifecycleError
from lifecycle.lab.layout import LabFolder
from lifecycle.log import logged

log = logging.getLogger(__name__)

_ANSWER_TIMEOUT_S = 240


def ask_supervisor(folder: LabFolder, action: str, *arguments: object) -> Any:
    """Returns the supervisor's answer, once it has carried out the action. Raises LifecycleError."""
    request = json.dumps([action, *arguments])
    with logged(log, "lab supervisor", request) as exchange:
        try:
            answer = _send(folder, request)
        except (OSError, ValueError) as error:
            raise LifecycleError(f"the lab does not answer ({error}). See {folder.log}.") from None
        if "error" in answer:
            raise LifecycleError(f"{answer['error']}. See {folder.log}.")
        exchange.detail = json.dumps(answer)
    return answer


def _send(folder: LabFolder, request: str) -> Any:
    directory = os.open(folder.path, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rw") as stream:
            connection.settimeout(_ANSWER_TIMEOUT_S)
            # A socket's path may be 108 bytes at most, and a site's may be longer.
            connection.connect(f"/proc/self/fd/{directory}/{folder.control_socket.name}")
            print(request, file=stream, flush=True)
            return json.loads(stream.readline())
    finally:
        os.close(directory)
