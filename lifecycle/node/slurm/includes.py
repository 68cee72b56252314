"""Reads one of Slurm's config files together with all that it includes."""

import os
import re
from typing import Iterator, List, Tuple

from lifecycle.node.slurm.commands import SlurmError
from lifecycle.node.slurm.syntax import Statement, statements_in, subject_of


def config_text(path: str) -> str:
    """Returns a file's text, or "" if it is missing. Writing it back gives the same bytes, in any encoding."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as stream:
            return stream.read()
    except FileNotFoundError:
        return ""


def included_by(statement: Statement) -> str:
    """Returns the file that the statement includes, or "" if it is no Include."""
    return "".join(re.findall(r"(?i)^include\s+([^\s*]+)(?!\S)", statement.code))


def with_includes(main: str, file: str, text: str) -> List[Tuple[str, Statement]]:
    """Returns the statements of `main` and of all that it includes, each with its file, if `file` held `text`."""
    cluster = [""]

    def read(path: str, including: Tuple[str, ...]) -> Iterator[Tuple[str, Statement]]:
        path = file if os.path.realpath(path) == os.path.realpath(file) else path
        if path in including:
            raise SlurmError(f"{path} includes itself")
        for statement in statements_in(text if path == file else config_text(path)):
            cluster[0] = subject_of(statement.code, "ClusterName").lower() or cluster[0]
            name = included_by(statement).replace("%c", cluster[0])
            if name:
                yield from read(os.path.normpath(os.path.join(os.path.dirname(main), name)), (*including, path))
            else:
                yield path, statement
        yield path, Statement("", "", [])  # Marks the end of the file, where new lines go.

    return list(read(main, ()))


def as_one_file(config: List[Tuple[str, Statement]]) -> str:
    """Joins the result of `with_includes` into one text."""
    return "".join(statement.written.rstrip("\r\n") + "\n" for _, statement in config)
