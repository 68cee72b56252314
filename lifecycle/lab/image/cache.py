"""The cache of built images. An entry is named by a digest of its recipe, and appears complete or not at all."""

import hashlib
import os
import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lifecycle.host.locking import locked
from lifecycle.lab.image import artifacts, debian, kubernetes, rootfs
from lifecycle.paths import cache_dir


@dataclass(frozen=True)
class CachedImage:
    """An entry of the cache."""

    path: Path
    extended: Path | None = None
    """An entry with a larger root filesystem, which is booted instead of this one's."""

    @property
    def rootfs(self) -> Path:
        return (self.extended or self.path) / "rootfs"

    @property
    def apt(self) -> Path:
        return self.path / "apt"


def cached_image(progress: Callable[[str], None], *, with_kubernetes: bool = False) -> CachedImage:
    """Returns the image from the cache, and builds it first if it is missing."""
    # Two entries, so that a change of configuration downloads nothing.
    debian_entry = _entry("debian", debian.RECIPE)
    image_entry = _entry("image", (debian.RECIPE, rootfs.RECIPE, artifacts.RECIPE))

    def build_debian(destination: Path) -> None:
        progress("Installing Debian for the lab (first run only, a few minutes)")
        debian.bootstrap(destination)

    def build_image(destination: Path) -> None:
        _build_once(debian_entry, build_debian)
        progress("Making the node image (first run only)")
        image = CachedImage(destination)
        rootfs.prepare(debian_entry / debian.TARBALL, image.rootfs)
        artifacts.make_node_image(image.rootfs, destination)
        artifacts.make_apt_repository(debian_entry / debian.PACKAGES, image.apt)

    if not image_entry.exists():
        image_entry.parent.parent.mkdir(parents=True, exist_ok=True)
        # Private, because the root filesystem holds set-uid programs that get no security updates.
        image_entry.parent.mkdir(mode=0o700, exist_ok=True)
        with locked(image_entry.parent, lambda: progress("Waiting for another build of the lab's image")):
            _build_once(image_entry, build_image)
    image = CachedImage(image_entry)
    return CachedImage(image_entry, _with_kubernetes(image, progress)) if with_kubernetes else image


def _with_kubernetes(base: CachedImage, progress: Callable[[str], None]) -> Path:
    entry = _entry("kubernetes", (base.path.name, kubernetes.recipe()))

    def build(destination: Path) -> None:
        progress("Adding Kubernetes to the lab's Debian (first run only, about a minute)")
        kubernetes.prepare(base.rootfs, CachedImage(destination).rootfs)

    if not entry.exists():
        with locked(entry.parent, lambda: progress("Waiting for another build of the lab's image")):
            _build_once(entry, build)
    return entry


def _entry(kind: str, recipe: object) -> Path:
    key = hashlib.sha256(repr((platform.machine(), recipe)).encode()).hexdigest()[:16]
    return cache_dir().resolve() / "lab" / f"{kind}-{key}"


def _build_once(entry: Path, build: Callable[[Path], None]) -> None:
    if entry.exists():
        return
    partial = entry.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    # The modes given to new files end up in the image.
    umask = os.umask(0o022)
    try:
        partial.mkdir()
        build(partial)
        partial.rename(entry)
    finally:
        os.umask(umask)
        shutil.rmtree(partial, ignore_errors=True)
