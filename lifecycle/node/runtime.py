"""Stays on a device while its connection is open, and calls the functions that it is asked to.

A call is one line of JSON. It is acknowledged at once, and then answered with one line of JSON. An empty line is only
acknowledged. The C parts of `json` and `signal` are used, since those two import `re` and `enum`.
"""

import _json
import _signal  # type: ignore[import-not-found]
import os
import sys
from binascii import a2b_base64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO, Dict, List

ACKNOWLEDGEMENT = b"lifecycle-heard\n"
WORK_NAME, WORK_VARIABLE = "lifecycle-work", "LIFECYCLE_WORK"
"""The name of a process that makes a change, and a variable of its children. They let a later run wait for it."""


class _JsonOptions:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def _refuse(value: object) -> None:
    raise TypeError(type(value).__name__ + " is not JSON data")


_decode = _json.make_scanner(_JsonOptions)  # type: ignore[arg-type]
_encode = _json.make_encoder(None, _refuse, _json.encode_basestring_ascii, None, ":", ",", False, False, True)


def function_named(name: str) -> "Any":
    """Imports and returns `MODULE:FUNCTION`."""
    module, _, function = name.partition(":")
    __import__(module)
    return getattr(sys.modules[module], function)


def _reply_to(call: "Dict[str, Any]") -> bytes:
    # Without this, every scan would leave one more process on a node whose mount hangs.
    _signal.alarm(call["seconds"])
    try:
        return _line({"answer": function_named(call["function"])(call["request"])})
    except Exception as error:
        return _line({"error": type(error).__name__ + ": " + str(error)})
    finally:
        _signal.alarm(0)


def _line(reply: "Dict[str, Any]") -> bytes:
    return ("".join(_encode(reply, 0)) + "\n").encode()


def _reply_from_own_process(call: "Dict[str, Any]", answers: "BinaryIO") -> None:
    """Makes the call in a fork, so that its locks, umask and variables end with it."""
    for name in (call["function"], *call["uses"]):
        try:
            function_named(name)  # Here, so that the next fork has it too.
        except Exception:
            continue  # The fork reports it.
    child = os.fork()
    if not child:
        status = 1
        try:
            if call["effect"] == "changes":
                _mark_as_work()
            _send(answers, _reply_to(call))
            status = 0
        finally:
            os._exit(status)
    status = os.waitpid(child, 0)[1]
    if status:
        how = "was killed by signal " + str(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else "gave no answer"
        _send(answers, _line({"error": "our Python on the node " + how}))


def _mark_as_work() -> None:
    os.environ[WORK_VARIABLE] = str(os.getsid(0))
    with open("/proc/self/comm", "w") as stream:
        stream.write(WORK_NAME)


def _loaded_files() -> "List[object]":
    """Returns a value that changes when Python, a library or the source of accounts does. A process keeps the old."""
    paths = (sys.executable, "/etc/ld.so.cache", "/etc/nsswitch.conf")
    return [os.path.exists(path) and os.stat(path).st_ctime_ns for path in paths]


def _send(answers: "BinaryIO", data: bytes) -> None:
    answers.write(data)
    answers.flush()


def serve(calls: "BinaryIO") -> None:
    # A process that a function starts must neither read our calls nor write among our answers.
    answers, null_device = os.fdopen(os.dup(1), "wb"), os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_device, descriptor)
    loaded = _loaded_files()
    for line in calls:
        _send(answers, ACKNOWLEDGEMENT)
        if line == b"\n":
            continue
        if _loaded_files() != loaded:
            _send(answers, _line({"is_outdated": True}))
            break
        call = _decode(line.decode(), 0)[0]
        bytecode = {name: a2b_base64(text) for name, text in call["bytecode"].items()}
        __spec__.loader.sources.update(call["sources"], **bytecode)  # type: ignore[union-attr]
        if call["effect"] == "reads":
            _send(answers, _reply_to(call))
        else:
            _reply_from_own_process(call, answers)
    os._exit(0)
