"""Imports modules from memory, so that nothing is installed on the device."""

import marshal
import sys
from _frozen_importlib import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Dict, Optional, Union

    Sources = Dict[str, Union[str, bytes]]
    """Each module's text, or its bytecode."""


class Importer:
    def __init__(self, sources: "Sources") -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Optional[ModuleSpec]":
        is_package = any(other.startswith(name + ".") for other in self.sources)
        if is_package or name in self.sources:
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        source = self.sources.get(module.__name__, "")
        # Not through `compile`, whose first call takes a tenth as long as starting Python.
        exec(source if isinstance(source, str) else marshal.loads(source), vars(module))


def install(sources: "Sources") -> None:
    sys.meta_path.insert(0, Importer(sources))
    if sys.version_info < (3, 7):  # noqa: UP036
        import _locale  # `locale` would import `re`.

        # In the C locale, Python 3.6 would read and write files as ASCII. Later ones use UTF-8 by themselves.
        try:
            _locale.setlocale(_locale.LC_CTYPE, "C.UTF-8")
        except _locale.Error:
            return
