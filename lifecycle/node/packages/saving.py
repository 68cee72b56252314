"""Stores package files on the node for rollbacks, each with its digest beside it."""

import glob
import os
import shutil
from typing import Dict, Iterable, List, Optional, Set

from lifecycle.node.atomic import store_text
from lifecycle.node.packages.builds import SAVED_PACKAGES, Build, PackageError, describe_builds
from lifecycle.node.packages.managers import Installed, Repositories, cached_copy
from lifecycle.node.packages.tools import file_sha256
from lifecycle.node.reading import text_of

# Kept besides the first, which is the one that a package returns to when it is no longer managed.
_RECENT_VERSIONS = 3


class PackageStore:
    """The saved package files. Each is FOLDER/NAME/VERSION/ARCH.deb or .rpm, and FOLDER/NAME/order lists versions."""

    def __init__(self, node: Installed, folder: str = SAVED_PACKAGES) -> None:
        self._node, self.folder = node, folder
        self._downloads = folder + "/.tray"
        self._intact: Set[Build] = set()

    def path_of(self, build: Build) -> str:
        return os.path.join(self.folder, build.name, build.version.replace(":", "@"), build.arch + self._node.suffix)

    def find(self, build: Build) -> Optional[str]:
        path = self.path_of(build)
        if build not in self._intact and os.path.isfile(path) and text_of(path + ".sha256") == file_sha256(path):
            self._intact.add(build)
        return path if build in self._intact else None

    def unobtainable(self, builds: Iterable[Build], repositories: Repositories) -> List[Build]:
        """Returns the builds that `save` could not get."""
        unsaved = {build for build in builds if not self.find(build) and not cached_copy(self._node, build)}
        if unsaved:
            repositories.refresh()
        return sorted(unsaved - repositories.downloadable(unsaved))

    def save(self, builds: Iterable[Build], repositories: Repositories, may_be_cached: bool = True) -> None:
        unsaved = [build for build in builds if not self.find(build)]
        for build, file in self.fetch(unsaved, repositories, may_be_cached).items():
            path = self.path_of(build)
            store_text(path + ".sha256", file_sha256(file))
            os.replace(file, path)
            with open(path, "rb") as stream:
                os.fsync(stream.fileno())

    def fetch(self, builds: List[Build], repositories: Repositories, may_be_cached: bool) -> Dict[Build, str]:
        """Returns files that last until the next call. Only downloads have had their signature checked."""
        if not builds:
            return {}
        self.create()
        self.clear_downloads()
        os.mkdir(self._downloads)
        copies = {build: cached_copy(self._node, build) if may_be_cached else None for build in builds}
        for path in filter(None, copies.values()):
            shutil.copy(path, self._downloads)
        if not all(copies.values()):
            repositories.refresh()
            repositories.download([build for build in builds if not copies[build]], self._downloads)
        files = {self._node.build_in(path): path for path in glob.glob(self._downloads + "/*" + self._node.suffix)}
        bad = [build for build in builds if build not in files or not self._node.is_whole(files[build])]
        if bad:
            raise PackageError("the file of " + describe_builds(bad) + " is missing or damaged")
        return {build: files[build] for build in builds}

    def create(self) -> None:
        os.makedirs(os.path.dirname(self.folder), mode=0o755, exist_ok=True)
        os.makedirs(self.folder, mode=0o700, exist_ok=True)

    def clear_downloads(self) -> None:
        shutil.rmtree(self._downloads, ignore_errors=True)

    def note_use(self, build: Build, needed: Iterable[Build]) -> None:
        """Records that a build was used. Deletes other versions, except the first, recent and `needed` ones."""

        def version_of(saved: Build) -> str:
            return os.path.basename(os.path.dirname(self.path_of(saved)))

        folder, used = os.path.join(self.folder, build.name), version_of(build)
        order = (text_of(folder + "/order") or "").split()
        if order[:1] != [used]:
            order = [version for version in order if version != used] + [used]
        spared = {
            order[0],
            *order[-_RECENT_VERSIONS:],
            *(version_of(other) for other in needed if other.name == build.name),
        }
        store_text(folder + "/order", "".join(version + "\n" for version in order if version in spared))
        for version in set(os.listdir(folder)) - spared - {"order"}:
            shutil.rmtree(os.path.join(folder, version), ignore_errors=True)
