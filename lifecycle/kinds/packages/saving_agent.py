"""The package files that a node keeps as a way back, each with its digest beside it. Standard library only."""

import glob
import os
import shutil
from typing import Dict, Iterable, List, Optional, Set

from lifecycle.kinds.packages.builds_agent import Build, PackageError, describe_builds, file_sha256, write_whole
from lifecycle.kinds.packages.managers_agent import Installed, Repositories, cached_copy
from lifecycle.sdk.probe import text_of

SAVED_PACKAGES = "/var/lib/lifecycle/packages"
# Kept besides the first, which is the one that a package returns to when it is no longer managed.
_RECENT_VERSIONS = 3


class PackageStore:
    """A file is FOLDER/NAME/VERSION/ARCH.deb or .rpm. FOLDER/NAME/order lists the versions."""

    def __init__(self, node: Installed, folder: str = SAVED_PACKAGES) -> None:
        self._node, self.folder = node, folder
        self._tray = folder + "/.tray"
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
        unsaved = {each for each in builds if not self.find(each) and not cached_copy(self._node, each)}
        if unsaved:
            repositories.refresh()
        return sorted(unsaved - repositories.downloadable(unsaved))

    def save(self, builds: Iterable[Build], repositories: Repositories, may_be_cached: bool = True) -> None:
        unsaved = [each for each in builds if not self.find(each)]
        for build, file in self.fetch(unsaved, repositories, may_be_cached).items():
            path = self.path_of(build)
            write_whole(path + ".sha256", file_sha256(file))
            os.replace(file, path)
            with open(path, "rb") as stream:
                os.fsync(stream.fileno())

    def fetch(self, builds: List[Build], repositories: Repositories, may_be_cached: bool) -> Dict[Build, str]:
        """Returns files that last until the next call. Only downloads have had their signature checked."""
        if not builds:
            return {}
        self.create()
        self.empty_tray()
        os.mkdir(self._tray)
        copies = {each: cached_copy(self._node, each) if may_be_cached else None for each in builds}
        for path in filter(None, copies.values()):
            shutil.copy(path, self._tray)
        if not all(copies.values()):
            repositories.refresh()
            repositories.download([each for each in builds if not copies[each]], self._tray)
        files = {self._node.build_in(path): path for path in glob.glob(self._tray + "/*" + self._node.suffix)}
        bad = [each for each in builds if each not in files or not self._node.is_whole(files[each])]
        if bad:
            raise PackageError("the file of " + describe_builds(bad) + " is missing or damaged")
        return {each: files[each] for each in builds}

    def create(self) -> None:
        os.makedirs(os.path.dirname(self.folder), mode=0o755, exist_ok=True)
        os.makedirs(self.folder, mode=0o700, exist_ok=True)

    def empty_tray(self) -> None:
        shutil.rmtree(self._tray, ignore_errors=True)

    def note_use(self, build: Build, needed: Iterable[Build]) -> None:
        """Also deletes the package's versions that are neither the first, nor recent, nor needed by this run."""

        def version_of(each: Build) -> str:
            return os.path.basename(os.path.dirname(self.path_of(each)))

        folder, used = os.path.join(self.folder, build.name), version_of(build)
        order = (text_of(folder + "/order") or "").split()
        if order[:1] != [used]:
            order = [each for each in order if each != used] + [used]
        spared = {order[0], *order[-_RECENT_VERSIONS:], *(version_of(it) for it in needed if it.name == build.name)}
        write_whole(folder + "/order", "".join(each + "\n" for each in order if each in spared))
        for version in set(os.listdir(folder)) - spared - {"order"}:
            shutil.rmtree(os.path.join(folder, version), ignore_errors=True)
