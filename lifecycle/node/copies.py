"""Keeps a copy on the node of what is about to be overwritten, and may be a hand edit."""

import os
import time

from lifecycle.node.atomic import write_new
from lifecycle.node.changes import NOTES

OVERWRITTEN = "overwritten"
BROUGHT = "brought"
"""The folder for files that appeared with a package or an account. They are rarely edits, so no note is shown."""


def keep_copy(path: str, content: bytes, folder: str) -> None:
    """Saves the content, and tells the operator."""
    top = ("/var/lib/lifecycle/" if os.geteuid() == 0 else os.path.expanduser("~/.lifecycle-")) + folder
    copy = os.path.join(top, time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), path.lstrip("/"))
    os.makedirs(top, mode=0o700, exist_ok=True)
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    write_new(os.fsencode(copy), content)
    if folder == OVERWRITTEN:
        NOTES.append(path + " changed during the step, and is overwritten; the node has a copy in " + copy)
