"""The triggers and values in the resources of kernel modules."""

import contextlib

NAME = "modules"
REBUILDS_INITRAMFS = ("rebuild the initramfs", "")
MAY_UNLOAD = ("unload", "")
"""Unloading is a trigger, so that a second run does not unload a module that a boot has loaded for its hardware."""
_TRUTH = {**dict.fromkeys(("y", "yes", "on", "true"), "1"), **dict.fromkeys(("n", "no", "off", "false"), "0")}


def plain_value(text: str) -> str:
    """Returns an option's value in one spelling, so that Y equals 1 and 0x10 equals 16."""

    def plain(part: str) -> str:
        with contextlib.suppress(ValueError):
            return str(int(part, 8 if part.isdigit() and part.startswith("0") else 0))
        return _TRUTH.get(part.lower(), part)

    return ",".join(map(plain, text.split(",")))
