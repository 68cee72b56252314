"""Packs a simulated program into one executable file."""

import io
import zipfile
from pathlib import Path

ON_EVERY_SERVER = ("dmesg", "ibstat", "lsblk")
WITH_GPUS = ("nvidia-smi", "dcgmi", "all_reduce_perf")

_PACKAGE = __name__.rpartition(".")[0]
_MAIN = "from {package} import command, {module}\ncommand.run({name!r}, {module}.main)\n"


def program(name: str) -> bytes:
    """Returns an executable zip archive that runs the simulator of this name."""
    packed = io.BytesIO(b"#!/usr/bin/python3 -IS\n")
    parts = _PACKAGE.split(".")
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr("__main__.py", _MAIN.format(package=_PACKAGE, module=name.replace("-", "_"), name=name))
        for depth in range(1, len(parts)):
            archive.writestr("/".join([*parts[:depth], "__init__.py"]), "")
        for source in Path(__file__).parent.glob("*.py"):
            archive.writestr("/".join([*parts, source.name]), source.read_bytes())
    return packed.getvalue()
