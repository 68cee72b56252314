"""Builds the Python programs that are sent to a device's standard input, so that nothing is installed there.

A program uses the standard library only, and defines `answer(request)`. Request and answer are JSON.
"""

import ast
import functools
import json
import re
from pathlib import Path
from typing import Any

from lifecycle.paths import PACKAGE_DIR

_OWN_IMPORT = re.compile(r"(?m)^from lifecycle\.(\S+) import (?:\([^)]*\)|.*)\n")
# In the C locale, Python 3.6 would read and write files as ASCII. Later ones use UTF-8 by themselves.
USE_UTF_8 = """import _locale, sys
if sys.version_info < (3, 7):
    try:
        _locale.setlocale(_locale.LC_CTYPE, "C.UTF-8")
    except _locale.Error:
        pass
"""
# Login scripts may print anything before the answer.
_ANSWER_MARKER = "lifecycle-answer:"
# The name of each program, by its text. The text cannot carry it, because some programs are installed as files.
_NAMES: dict[str, str] = {}


@functools.cache
def read_program(*paths: Path) -> str:
    """Joins a program from its parts. What they import from other modules of ours comes first."""
    lines = (
        line for path in _with_imports([path.resolve() for path in paths]) for line in path.read_text().splitlines()
    )
    program = _OWN_IMPORT.sub("", "\n".join(lines))
    _NAMES[program] = _short_path(paths[-1])
    return program


@functools.lru_cache(maxsize=256)
def program_name(program: str) -> str:
    """Returns a short name for the log. Callers add lines to a program, so it is named after its longest known part."""
    known = [text for text in _NAMES.copy() if text and text in program]
    return _NAMES[max(known, key=len)] if known else f"of {len(program)} characters"


def _short_path(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def _with_imports(paths: list[Path]) -> list[Path]:
    """Returns the paths, after those of the modules that they import from this package."""
    seen, missing = set(paths), []

    def add_imports_of(path: Path) -> None:
        for module in _OWN_IMPORT.findall(path.read_text()):
            if (imported := (PACKAGE_DIR / f"{module.replace('.', '/')}.py").resolve()) not in seen:
                seen.add(imported)
                add_imports_of(imported)
                missing.append(imported)

    for path in paths:
        add_imports_of(path)
    return [*missing, *paths]


@functools.cache
def lean_program(paths: tuple[Path, ...], needed: tuple[str, ...]) -> str:
    """Joins a program, and keeps only what the `needed` functions use, without annotations.

    Unused imports would triple the time that it takes to start.
    """
    statements = _WithoutFStrings().visit(_WithoutTypes().visit(ast.parse(read_program(*paths)))).body
    names, kept = set(needed), set()
    while new := [item for item in statements if item not in kept and not names.isdisjoint(_defined_by(item))]:
        kept.update(new)
        names.update(node.id for statement in new for node in ast.walk(statement) if isinstance(node, ast.Name))
    program = "\n".join(ast.unparse(statement) for statement in statements if statement in kept)
    # The kinds' probes are fragments of the first one, and the last says nothing about the whole.
    main = paths[0] if paths[-1].name == paths[0].name else paths[-1]
    _NAMES[program] = f"{_short_path(main)} ({', '.join(needed)})"
    return program


class _WithoutTypes(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.copy_location(ast.Assign([node.target], node.value), node) if node.value else node


class _WithoutFStrings(ast.NodeTransformer):
    """Turns f-strings into calls of `format`.

    Some releases of Python 3.12 and 3.13 unparse f-strings with nested quotes, which older ones cannot read.
    """

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        template, arguments = "", []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                conversion = f"!{chr(part.conversion)}" if part.conversion >= 0 else ""
                template += "{" + conversion + (":{}}" if part.format_spec else "}")
                arguments += [self.visit(child) for child in (part.value, part.format_spec) if child]
            else:
                template += ast.literal_eval(part).replace("{", "{{").replace("}", "}}")
        return ast.Call(ast.Attribute(ast.Constant(template), "format", ast.Load()), arguments, [])


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    return imported | {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def with_request(program: str, request: Any) -> bytes:
    """Returns the input for `python -` that runs the program and prints its answer to `request`."""
    call = f"print('\\n{_ANSWER_MARKER}' + json.dumps(answer(json.loads({json.dumps(request)!a}))))"
    return f"{USE_UTF_8}{program}\nimport json\n{call}\n".encode()


def answer_in(output: str) -> Any:
    """Returns the answer in a program's output, or None if there is no complete one."""
    _, found, text = output.rpartition(f"\n{_ANSWER_MARKER}")
    try:
        return json.loads(text.partition("\n")[0]) if found else None
    except ValueError:
        return None


def without_answer(output: str) -> str:
    """Returns what a program printed before its answer."""
    return output.partition(f"\n{_ANSWER_MARKER}")[0]
