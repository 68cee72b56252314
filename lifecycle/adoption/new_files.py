"""Writes a site's new files. It writes all of them or none, and overwrites nothing."""

import os
from collections.abc import Mapping
from pathlib import Path
from string import Template

from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.names import brief
from lifecycle.paths import LOCAL_DIR
from lifecycle.site.inventories.site_entries import valid_name
from lifecycle.site.inventory import INVENTORY, files_named

Files = dict[str, bytes]
"""The content of each file, by its path in the site."""
_IGNORED = {".gitignore": f"{LOCAL_DIR}/\n".encode()}


def name_for(root: Path, stated: str | None) -> str:
    """Returns the site's name: that of --name, or else that of its folder."""
    if stated is not None and valid_name(stated) != stated:
        raise LifecycleError(f"--name: {stated!r} is not a valid name; use letters, digits, '.', '_' and '-'")
    return stated or valid_name(root.resolve().name)


def starter_files(name: str) -> Files:
    """Returns the files that `lifecycle init` writes."""
    folder = Path(__file__).with_name("starter")
    return {
        str(path.relative_to(folder)): Template(path.read_text()).substitute(name=f'"{name}"').encode()
        for path in sorted(folder.rglob("*.yaml"), reverse=True)
    }


def write_new(root: Path, files: Mapping[str, bytes]) -> list[str]:
    """Writes the files, and returns their paths. One that exists with the same content is skipped."""
    new = {name: data for name, data in files.items() if not _has_content(root / name, data)}
    in_the_way = [name for name in new if os.path.lexists(root / name)]
    for path in (Path(name) for name in new if Path(name).parent.name == INVENTORY and name.endswith(".yaml")):
        in_the_way += [other for other in files_named(root, path.stem) if other != str(path)]
    if in_the_way:
        raise LifecycleError(f"{root} already has {brief(in_the_way)}. Nothing was written; choose another --site.")
    new |= {name: data for name, data in _IGNORED.items() if not os.path.lexists(root / name)}
    written = []
    try:
        for name, data in new.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            write_durably(root / name, data, 0o644)
            written.append(name)
    except BaseException:
        for name in written:
            (root / name).unlink()
        raise
    return written


def _has_content(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
