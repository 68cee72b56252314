"""Keeps on the node what is about to be overwritten, where it may be somebody's edit. Standard library only."""

import json
import os
import time

OVERWRITTEN = "overwritten"
BROUGHT = "brought"
"""For a file that appeared together with a package or an account. It is almost always theirs, so nobody is told."""


def keep_copy(path: str, content: bytes, folder: str) -> str:
    """Returns the line with which a task's output tells the operator, if any."""
    top = ("/var/lib/lifecycle/" if os.geteuid() == 0 else os.path.expanduser("~/.lifecycle-")) + folder
    copy = os.path.join(top, time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), path.lstrip("/"))
    os.makedirs(top, mode=0o700, exist_ok=True)
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    with open(copy, "xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    note = path + " changed during the step, and is overwritten; the node has a copy in " + copy
    return json.dumps({"note": note}) + "\n" if folder == OVERWRITTEN else ""
