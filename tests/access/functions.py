"""Functions that tests call on a device."""

import os
import sys
import time


def echo(request):
    os.system("cat; echo noise; echo noise >&2")
    time.sleep(request.get("sleep", 0))
    return {"pid": os.getpid(), "echo": request["echo"] * request.get("times", 1)}


def shell(script):
    return os.system(script)


def die_with(secret):
    print(secret, flush=True)
    os._exit(3)


def text_of(path):
    with open(path) as stream:
        return stream.read()


def loaded(names):
    return sorted(set(names) & set(sys.modules))


def import_each(names):
    errors = {}
    for name in names:
        try:
            __import__(name)
        except Exception as error:
            errors[name] = repr(error)
    return errors


def with_defaults(name):
    from typing import NamedTuple

    class Row(NamedTuple):
        name: str
        width: int = 5

    return f"{Row(name).name!r:>{Row(name).width}}"


def greet(name):
    from lifecycle.node import digests

    print(name, digests.sha256(b"")[:4])


def compiled_from(_):
    return compiled_from.__code__.co_filename
