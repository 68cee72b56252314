"""Stays on a device while its connection is open, and runs the programs that it is sent. Python 3.6 and up.

A request is one line, a Python literal. It is acknowledged at once, and then answered with one line of JSON.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import os
from typing import Any, Dict

ACKNOWLEDGEMENT = b"lifecycle-heard\n"

try:  # `json` imports `re`, which takes as long as starting Python does.
    from _json import encode_basestring_ascii as quoted
except ImportError:
    from json.encoder import encode_basestring_ascii as quoted


def as_json(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, dict):
        return "{" + ",".join([quoted(str(key)) + ":" + as_json(item) for key, item in value.items()]) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(as_json, value)) + "]"
    return "null" if value is None else repr(value).lower()


def serve() -> None:
    # A process that a program starts must neither read our requests nor write among our answers.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_device = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_device, descriptor)
    programs: Dict[int, Dict[str, Any]] = {}
    for line in requests:
        answers.write(ACKNOWLEDGEMENT)
        answers.flush()
        number, source, request, seconds = eval(line)
        # Without this, every scan would leave one more process on a node whose mount hangs.
        signal.alarm(seconds)
        try:
            if source:
                programs[number] = {"__name__": "program"}
                exec(source, programs[number])
            reply = as_json({"answer": programs[number]["answer"](request)})
        except Exception as error:
            reply = as_json({"error": type(error).__name__ + ": " + str(error)})
        signal.alarm(0)
        answers.write(reply.encode() + b"\n")
        answers.flush()
    os._exit(0)
