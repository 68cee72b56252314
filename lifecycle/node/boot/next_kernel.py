"""Says which kernel a node boots next."""

import glob
import os
import re
from typing import Optional

from lifecycle.node.reading import has_program, output_of, text_of


def kernel_of_next_boot(check: bool = True) -> Optional[str]:
    """Returns its release, or None if the node has no kernel of its own, as in a container.

    Without `check`, a failure of grubby stands for the newest kernel.
    """
    running = os.uname().release
    releases = [path[len("/boot/vmlinuz-") :] for path in glob.glob("/boot/vmlinuz-*") if "rescue" not in path]
    if not releases:
        return running if os.path.isdir("/lib/modules/" + running) else None
    entry = output_of(["grubby", "--info=DEFAULT"], check) if has_program("grubby") else _default_entry_of_grub()
    if entry in ("", "0"):
        return max(releases, key=lambda release: list(map(int, re.findall(r"\d+", release))))
    # An entry that is chosen by its position is taken to be the one that was booted last.
    return max((release for release in releases if release in entry), key=len, default=running)


def _default_entry_of_grub() -> str:
    environment, menu = (text_of("/boot/grub/" + name) or "" for name in ("grubenv", "grub.cfg"))
    saved = dict(re.findall(r"(?m)^(\w+)=(.*)$", environment))
    default = ["", *re.findall(r'(?m)^\s*set default="(.*)"$', menu)][-1]
    return str(saved.get("next_entry") or (saved.get("saved_entry", "") if "saved_entry" in default else default))
