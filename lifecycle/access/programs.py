"""Names the Python functions that are called on devices, and finds the modules that a device needs for them."""

import ast
import functools
import importlib.util
import marshal
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

Function = Callable[..., Any]
Effect = Literal["reads", "runs", "changes"]
_NODE = "lifecycle.node"


def name_of(function: Function) -> str:
    """Returns the name by which a device imports a function."""
    return f"{function.__module__}:{function.__name__}"


@dataclass(frozen=True)
class Program:
    """A function that is called on a device. It takes JSON data, and returns JSON data.

    It runs on the device's own Python, which may be 3.6. Its module may import the standard library, `lifecycle.node`,
    and modules of its own package. A package's `__init__.py` is not sent.
    """

    function: str
    uses: tuple[str, ...] = ()
    """Further functions, which it imports by name."""
    effect: Effect = "runs"
    """What a call does, which decides how it is made:

    - `reads`: in the runtime's own process, and again if the connection is lost. It must leave that process as it was.
    - `runs`: in a process of its own.
    - `changes`: likewise, and a later run waits for it to end if this command dies.
    """

    @classmethod
    def of(cls, function: Function, *uses: Function, effect: Effect = "runs") -> Self:
        return cls(name_of(function), tuple(map(name_of, uses)), effect)

    def __str__(self) -> str:
        return ", ".join(name.removeprefix(f"{_NODE}.") for name in self.uses or (self.function,))

    @property
    def sources(self) -> dict[str, str]:
        """The source of each module that it needs, by name."""
        return _sources_for((self.function, *self.uses), in_functions=True)

    @property
    def always_imported(self) -> Collection[str]:
        """The names of those modules that are not imported only inside a function."""
        return _sources_for((self.function, *self.uses), in_functions=False).keys()

    def script(self, arguments: str = "", *, compiled: bool = False) -> str:
        """Returns one file of Python that needs no other, and calls the function with `arguments`, which is code.

        A script that is `compiled` has its modules as bytecode, and runs only on this version of Python.
        """
        module, _, function = self.function.partition(":")
        modules = "".join(
            f"\n{name!r}: (\n{repr(bytecode_of(name)) if compiled else _quoted(source)}),\n"
            for name, source in self.sources.items()
        )
        importer = _source_of(f"{_NODE}.importer")
        return f"{importer}\n\ninstall({{{modules}}})\nfrom {module} import {function}\n{function}({arguments})\n"


def _quoted(source: str) -> str:
    """Returns Python's literal for a text, line by line, so that a script on a node can still be read."""
    return "".join(f"{line!a}\n" for line in source.splitlines(keepends=True))


@functools.cache
def _sources_for(functions: tuple[str, ...], *, in_functions: bool) -> dict[str, str]:
    sources: dict[str, str] = {}

    def add(modules: Iterable[str]) -> None:
        for module in modules:
            if module not in sources:
                sources[module] = _source_of(module)
                add(name for name, is_at_top in _imports_of(module) if is_at_top or in_functions)

    add(name.partition(":")[0] for name in functions)
    return sources


@functools.cache
def _source_of(module: str) -> str:
    spec = importlib.util.find_spec(module)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(f"No module named {module!r}", name=module)
    return importlib.util.decode_source(Path(spec.origin).read_bytes())


@functools.cache
def bytecode_of(module: str) -> bytes:
    """Returns what Python would keep in the module's `.pyc` file, for a device that has this version of Python."""
    return marshal.dumps(compile(_source_of(module), module, "exec", dont_inherit=True, optimize=0))


@functools.cache
def _imports_of(module: str) -> list[tuple[str, bool]]:
    """Returns what a module imports of `lifecycle.node` and of its own package, and whether at its top level."""
    package = module.partition(".")[0]
    sent = (f"{_NODE}.", f"{_NODE if package == 'lifecycle' else package}.")
    found = []
    for node in _statements_in(ast.parse(_source_of(module))):
        if isinstance(node, ast.Import):
            found += [(alias.name, not node.col_offset) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names_modules = f"{origin}.".startswith(sent) and hasattr(importlib.import_module(origin), "__path__")
            names = [f"{origin}.{alias.name}" for alias in node.names] if names_modules else [origin]
            found += [(name, not node.col_offset) for name in names]
    return [(name, is_at_top) for name, is_at_top in found if name.startswith(sent)]


def _statements_in(node: ast.AST) -> Iterator[ast.AST]:
    """Yields all statements, at any depth. `ast.walk` also visits the expressions, and takes ten times as long."""
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for statement in getattr(node, block, ()):
            yield statement
            yield from _statements_in(statement)
