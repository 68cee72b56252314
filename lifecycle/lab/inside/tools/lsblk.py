"""Simulates lsblk. It lists the same drives as the BMC, but only the first one can be opened."""

import json
import os
import string

from lifecycle.lab.inside.tools.command import NotModelledError, read_options
from lifecycle.lab.inside.tools.node import read_hardware

_BOOT_DISK = "/dev/vda"
_FLAGS = ("-J --json", "-b --bytes", "-d --nodeps", "-p --paths")


def main(arguments: list[str]) -> int:
    options = read_options(arguments, *_FLAGS, "-o --output=")
    if len(options) <= len(_FLAGS):
        raise NotModelledError("any form but `lsblk -J -b -d -p -o COLUMNS`")
    drives = read_hardware()["drives"] or [{"model": None, "serial": None}]
    rows = [
        {
            "name": f"/dev/vd{letter}",
            "size": os.path.getsize(_BOOT_DISK) if letter == "a" else int(drive["gib"] * 2**30),
            "model": drive["model"],
            "serial": drive["serial"],
            "type": "disk",
            "tran": "nvme",
            "ro": False,
            "rm": False,
        }
        for letter, drive in zip(string.ascii_lowercase, drives, strict=False)
    ]
    columns = options["-o"].lower().split(",")
    if unknown := [column for column in columns if column not in rows[0]]:
        raise NotModelledError(f"the column {unknown[0].upper()}")
    print(json.dumps({"blockdevices": [{column: row[column] for column in columns} for row in rows]}))
    return 0
