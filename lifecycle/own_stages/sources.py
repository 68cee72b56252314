"""The files that make up a stage's program."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from lifecycle.own_stages.model import OwnStageFile
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.files import stamp_of
from lifecycle.site.inventories.variables import GROUP_VARS, HOST_VARS
from lifecycle.site.inventory import INVENTORY
from lifecycle.site.references import References

_MAX_FILES, _MAX_BYTES = 10_000, 64 * 2**20
_BESIDE_A_PLAYBOOK = ("roles", "tasks", "handlers", "templates", "files", "vars", "library", GROUP_VARS, HOST_VARS)
_NOT_SOURCE = ("__pycache__", "node_modules", "venv")


def file_of(entry: str) -> str:
    return entry.rpartition(":")[0] if ".py:" in entry else entry


def check_entry(references: References, tool: str, entry: str) -> None:
    """Checks a playbook, task or program without running it. Raises ProblemError."""
    if tool == "pulumi":
        project_of(references.read_file(f"{entry}/Pulumi.yaml"))
    content = references.read_file(f"{entry}/__main__.py" if tool == "pulumi" else file_of(entry))
    if tool == "playbook":
        return
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError) as error:
        raise ProblemError(f"{file_of(entry)} is not Python: {error}", "Fix it.") from None
    if tool == "pulumi" and not tree.body:
        advice = "Restore the file. If this is intended, make it say `pass`."
        raise ProblemError(f"{entry}/__main__.py is empty, so an apply would delete all that the stack has", advice)
    names = {getattr(node, "asname", None) or getattr(node, "name", None) for node in ast.walk(tree)}
    names |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if tool == "nornir" and (task := entry.rpartition(":")[2]) not in names:
        raise ProblemError(f"{file_of(entry)} has no task {task}", suggest(task, filter(None, names)))


def project_of(content: bytes) -> tuple[str, str | None]:
    """Returns the project's name and virtual environment from Pulumi.yaml. Raises ProblemError."""
    try:
        project = yaml.safe_load(content)
        runtime = project["runtime"] if isinstance(project["runtime"], dict) else {"name": project["runtime"]}
        name, language, environment = project["name"], runtime["name"], runtime.get("options", {}).get("virtualenv")
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        raise ProblemError(
            "Pulumi.yaml has no `name` and `runtime`", "Write `name: NAME` and `runtime: python`."
        ) from None
    if language != "python":
        raise ProblemError(
            f"the program is in {language}, and only Python is supported", "Port it, or run it from a playbook."
        )
    return str(name), environment


def source_files(references: References, config: OwnStageFile) -> dict[str, bytes]:
    """Returns the content of the program's files. A change to any of them is a change to the stage."""
    main = file_of(config.entry)
    folder = os.path.normpath(main if config.pulumi else os.path.dirname(main))
    tops = [folder] if config.pulumi else [main, *config.files]
    if not config.pulumi and not config.files:
        beside = [name for name in _BESIDE_A_PLAYBOOK if config.playbook and references.path(name).is_dir()]
        tops += beside if folder == "." else [folder]
    if config.playbook:
        tops += [name for kind in (GROUP_VARS, HOST_VARS) if references.path(name := f"{INVENTORY}/{kind}").is_dir()]
    found, size = dict[str, bytes](), 0
    for name in (file for top in tops for file in _files_under(references, top)):
        size += len(found.setdefault(os.path.normpath(name), references.read_file(name)))
        if len(found) > _MAX_FILES or size > _MAX_BYTES:
            cause = f"the stage has over {_MAX_FILES:,} files or {_MAX_BYTES >> 20} MiB"
            raise ProblemError(cause, "Give it a folder of its own, or list its `files`.")
    return found


def _files_under(references: References, top: str) -> Iterator[str]:
    if not (start := references.path(top)).is_dir():
        yield top
        return
    for folder, folders, files in os.walk(start):
        references.files_read.setdefault(Path(folder), stamp_of(Path(folder)))
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _NOT_SOURCE or Path(folder, name, "pyvenv.cfg").exists())
        )
        within = os.path.join(top, os.path.relpath(folder, start))
        names = (name for name in sorted(files) if not name.startswith(".") and not name.endswith(("~", ".retry")))
        yield from (os.path.join(within, name) for name in names)
