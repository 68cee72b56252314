"""Writes the stages' rendered files into a folder. It works offline, and overwrites nobody else's files."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lifecycle.compile.site import CompiledSite, validate_offline
from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.names import brief
from lifecycle.sdk.stage import Rendered
from lifecycle.site.files import read_at_most
from lifecycle.site.references import References

RECORD = ".lifecycle-render.json"
"""The file that holds the digest of each rendered file. That tells ours from edited ones and from other people's."""
_FILE_NAME = re.compile(r"\w[\w.-]{0,254}", re.ASCII)
_LARGEST_FILE = 2**28


@dataclass(frozen=True)
class Written:
    """What `render` did with one file."""

    stage: str | None
    target: str | None
    file: str
    action: str
    """One of "written", "unchanged", "removed" and "kept"."""
    reason: str | None = None


def render(
    compiled: CompiledSite,
    stages: Collection[str],
    targets: Collection[str],
    out: Path,
    *,
    is_limited: bool,
    force: bool,
) -> list[Written]:
    """Writes the files into `out`, and returns what it did. Raises LifecycleError before writing if any is in the way.

    Files of targets that have left the site are removed, unless `is_limited`.
    """
    references = References(compiled.site.root, offline=True)
    in_use = validate_offline(compiled.site, compiled.catalog, references)
    files = _files(compiled, stages, targets, in_use, is_limited)
    if out.exists() and not out.is_dir():
        raise LifecycleError(f"--out: {out} is not a folder")
    record, sources = _read_record(out), {os.path.realpath(path) for path in references.files_read}
    found = {name: _digest_at(out / name) for name in files.keys() | record.keys()}
    read_by_site = {name for name in found if os.path.realpath(out / name) in sources}
    digests = {
        name: _digest(rendered.text.encode()) for name, (_, rendered) in files.items() if name not in read_by_site
    }
    foreign = [name for name, digest in digests.items() if found[name] not in (None, digest, record.get(name))]
    if folders := [name for name in foreign if (out / name).is_dir()]:
        raise LifecycleError(f"{brief(folders)} in {out} is a folder, so nothing was written. Choose another --out.")
    if foreign and not force:
        raise LifecycleError(
            f"{brief(foreign)} in {out} was edited, or not written by render, so nothing was written. "
            "Choose another --out, or overwrite with --force."
        )

    out.mkdir(parents=True, exist_ok=True)
    done = []
    try:
        for name, (stage, rendered) in files.items():
            if name in read_by_site:
                record.pop(name, None)
                done.append(Written(stage, rendered.target, name, "kept", "the site reads it"))
                continue
            if is_new := found[name] != digests[name]:
                _write(out / name, rendered.text)
            record[name] = digests[name]
            done.append(Written(stage, rendered.target, name, "written" if is_new else "unchanged"))
        for name in [] if is_limited else sorted(record.keys() - files.keys()):
            if found[name] == record[name] and name not in read_by_site:
                (out / name).unlink()
                done.append(Written(None, None, name, "removed"))
            elif found[name]:
                done.append(Written(None, None, name, "kept", "it is no longer rendered, and was edited or is in use"))
                continue
            del record[name]
    finally:
        _write(out / RECORD, json.dumps(record, indent=0, sort_keys=True) + "\n")
    return done


def _files(
    compiled: CompiledSite, stages: Collection[str], targets: Collection[str], in_use: Collection[str], is_limited: bool
) -> dict[str, tuple[str, Rendered]]:
    renderers = {name: stage.code.render for name, stage in compiled.catalog.items() if stage.code.render}
    files = [
        (stage, rendered)
        for stage, renderer in renderers.items()
        if stage in in_use and stage in stages
        for rendered in renderer(compiled.site, targets)
    ]
    if not files or (
        set(targets) != compiled.site.devices.keys() and not any(rendered.target for _, rendered in files)
    ):
        sources = " or ".join(f"inventory/{compiled.catalog[name].manifest.source}" for name in renderers)
        what = "this selection" if is_limited else "this site"
        raise LifecycleError(f"there is nothing to render for {what}; what can be rendered comes from {sources}")
    _check_names([rendered.file for _, rendered in files])
    return {rendered.file: (stage, rendered) for stage, rendered in files}


def _check_names(names: Sequence[str]) -> None:
    folded: dict[str, int] = {}
    for index, name in enumerate(names):
        if not _FILE_NAME.fullmatch(name):
            raise LifecycleError(f"{name!r} cannot be the name of a file, so nothing was written")
        if (first := folded.setdefault(name.lower(), index)) != index:
            raise LifecycleError(f"{names[first]} and {name} are one file where case is ignored; rename either device")


def _read_record(out: Path) -> dict[str, str]:
    """Returns the digests by file name. If the record cannot be read, no file counts as ours."""
    try:
        record = json.loads(read_at_most(out / RECORD, _LARGEST_FILE))
    except (OSError, ValueError):
        return {}
    entries = record.items() if isinstance(record, Mapping) else ()
    return {name: digest for name, digest in entries if _FILE_NAME.fullmatch(name) and isinstance(digest, str)}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_at(path: Path) -> str | None:
    if not os.path.lexists(path):
        return None
    return _digest(read_at_most(path, _LARGEST_FILE)) if path.is_file() and not path.is_symlink() else "no plain file"


def _write(path: Path, text: str) -> None:
    try:
        write_durably(path, text, mode=None)
    except OSError as error:
        raise LifecycleError(f"cannot write {path}: {error.strerror}") from None
