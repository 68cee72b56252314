"""Sets kernel parameters now and for the next boot."""

import os

from lifecycle.node.atomic import remove_temporary, replace_file
from lifecycle.node.changes import converge_all
from lifecycle.node.labels import give_default_label, make_folders
from lifecycle.node.reading import text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List


def differs(path: str, value: str) -> bool:
    now = text_of(path)
    return now is not None and now.split() != value.split()


def set_live(item: "Dict[str, Any]") -> None:
    values = [(item["path"], item["value"]), *item["afterwards"].items()]
    # The kernel rejects 0 for one of a pair such as vm.dirty_bytes and vm.dirty_ratio. Writing the other sets it.
    for path, value in reversed(values) if item["is_zeroed_by_others"] else values:
        if differs(path, value):
            with open(path, "w") as stream:
                stream.write(value + "\n")


def boot_text(item: "Dict[str, Any]", now: bytes) -> bytes:
    """Returns a snapshot's text, or else the file with only the parameter's own line changed."""
    if item["text"] is not None:
        import json

        return str(json.loads(item["text"]) or "").encode(errors="surrogateescape")
    name = item["name"].encode()
    own = [] if item["at_boot"] is None else [b"%s = %s" % (name, item["at_boot"].encode())]
    lines = now.splitlines()
    others = [line for line in lines if line.partition(b"=")[0].strip() != name]
    return b"".join(line + b"\n" for line in others + own)


def converge(item: "Dict[str, Any]", check: bool) -> bool:
    live_differs = differs(item["path"], item["value"])
    # The kernel goes first, so that a value that it rejects is not saved.
    if live_differs and not check:
        set_live(item)
    if not item["boot_file"]:
        return live_differs
    boot_file, now = os.fsencode(item["boot_file"]), b""
    if os.path.exists(boot_file):
        with open(boot_file, "rb") as stream:
            now = stream.read()
    text = boot_text(item, now)
    boot_differs = text != now if item["text"] is not None else sorted(text.splitlines()) != sorted(now.splitlines())
    if not check:
        remove_temporary(boot_file)
        if boot_differs and not text:
            os.unlink(boot_file)
        elif boot_differs:
            make_folders(os.path.dirname(boot_file))
            replace_file(boot_file, text, on_new=give_default_label)
    return live_differs or boot_differs


def write_sysctl(items: "List[Dict[str, Any]]", check: bool) -> "List[str]":
    return converge_all(converge, items, check)
