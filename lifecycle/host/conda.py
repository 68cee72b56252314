"""Installs programs from conda-forge into our cache."""

import asyncio
import contextlib
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.locking import locked
from lifecycle.log import logged
from lifecycle.paths import cache_dir

log = logging.getLogger(__name__)


def installed_from_conda(name: str) -> Path | None:
    """Returns the prefix that is cached under `name`, or None if it is not fully installed."""
    folder = cache_dir() / name
    return folder / "env" if (folder / "complete").exists() else None


def install_from_conda(
    name: str, specs: Sequence[str], while_installing: contextlib.AbstractContextManager[object] | None = None
) -> Path:
    """Installs `specs` unless they are cached under `name`, and returns the prefix. Other specs need another name."""
    folder = cache_dir() / name
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not installed_from_conda(name):
            with while_installing or contextlib.nullcontext():
                try:
                    with logged(log, "conda-forge", f"install {' '.join(specs)}"):
                        asyncio.run(_install(folder, specs))
                except Exception as error:  # rattler's errors share no base class.
                    raise LifecycleError(f"cannot install {name} from conda-forge ({error})") from None
            (folder / "complete").touch()
    return folder / "env"


async def _install(folder: Path, specs: Sequence[str]) -> None:
    import rattler

    downloads = folder / "downloads"
    gateway = rattler.Gateway(cache_dir=downloads)
    records = await rattler.solve(
        ["conda-forge"], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=folder / "env", cache_dir=downloads, show_progress=False)
    shutil.rmtree(downloads)
