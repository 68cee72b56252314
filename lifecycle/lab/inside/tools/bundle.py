"""Packs a simulated program into one executable file."""

import functools
import io
import marshal
import zipfile
from importlib.util import MAGIC_NUMBER
from pathlib import Path

ON_EVERY_SERVER = ("dmesg", "ibstat", "lsblk")
WITH_GPUS = ("nvidia-smi", "dcgmi", "all_reduce_perf")

_PACKAGE = __name__.rpartition(".")[0]
_MAIN = "from {package} import command, {module}\ncommand.run({name!r}, {module}.main)\n"
# Of a .pyc file that is not compared with its source (PEP 552). Another version of Python uses the source.
_UNCHECKED_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


@functools.cache
def _bytecode(source: Path) -> bytes:
    return _UNCHECKED_HEADER + marshal.dumps(compile(source.read_bytes(), source.name, "exec"))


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
            archive.writestr("/".join([*parts, f"{source.stem}.pyc"]), _bytecode(source))
    return packed.getvalue()
