"""The files that `--out` names: their format, and how they are written."""

from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.site.diagnostics import suggest

ENDINGS = {
    ".txt": "text",
    ".json": "json",
    ".xml": "junit",
    ".md": "markdown",
    ".prom": "prometheus",
    ".html": "html",
}


def known_format(name: str) -> str:
    if name not in ENDINGS.values():
        raise LifecycleError(f"--format: there is no format {name!r}. {suggest(name, ENDINGS.values())}")
    return name


def format_of(path: Path, stated: str | None) -> str:
    """Returns the format of an --out file, or raises LifecycleError. Call it before the scan, which takes long."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise LifecycleError(f"--out: {path} must be a file in a folder that exists")
    if chosen := ENDINGS.get(path.suffix.lower(), stated):
        return chosen
    raise LifecycleError(
        f"--out: the name {path.name} tells no format; end it in {', '.join(ENDINGS)}, or add --format"
    )


def write_report(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a collector or a web server never reads half of it."""
    try:
        write_durably(path.resolve(), f"{text}\n".encode(errors="backslashreplace"), 0o644)
    except OSError as error:
        raise LifecycleError(f"cannot write {path}: {error.strerror}") from None
