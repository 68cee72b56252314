"""Packages on apt and dpkg.

apt reads a word that names no package as a pattern, or as a request to add or remove. So it is only ever given names
that were looked up, with their architecture.
"""

import contextlib
import fcntl
import glob
import os
import re
import shutil
from typing import Dict, Iterable, Iterator, List, Optional, Set, Tuple

from lifecycle.node.packages.builds import (
    Build,
    PackageError,
    Transaction,
    describe_builds,
)
from lifecycle.node.packages.database import DpkgDatabase, apt_records, with_arch
from lifecycle.node.packages.history import OUR_APT_RUN
from lifecycle.node.packages.tools import is_locked, run_package_tool, wait_for_lock
from lifecycle.node.reading import output_of, text_of

_DPKG_LOCKS = ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock")
_APT_ARCHIVES = "/var/cache/apt/archives/"
_APT_INSTALL = ["install", "--yes", "--no-install-recommends", "--allow-downgrades"]
_APT_INSTALL += ["-o", "APT::Get::AutomaticRemove=false", "-o", "APT::Get::Purge=false"]
# Without these, apt prefers to download a version that is in its lists, even if it is given a file.
_APT_OFFLINE = ["-o", "Dir::Etc::SourceList=/dev/null", "-o", "Dir::Etc::SourceParts=/dev/null"]
_APT_OFFLINE += ["-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache="]
_APT_HAS_THE_LOCK = ["-o", "Debug::NoLocking=true"]
_APT_REFRESH_SECONDS = 90


class Dpkg(DpkgDatabase):
    """The node's packages. Those methods that write must be called inside `locked`."""

    def __init__(self) -> None:
        super().__init__()
        self._listings: Dict[Tuple[str, int, int], str] = {}

    def is_busy(self) -> bool:
        return any(map(is_locked, _DPKG_LOCKS))

    def is_interrupted(self) -> bool:
        return bool(self.unfinished) or any(map(str.isdigit, os.listdir("/var/lib/dpkg/updates")))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for others, and keeps them out between a simulation and its transaction."""
        with open(os.open(_DPKG_LOCKS[0], os.O_RDWR | os.O_CREAT, 0o640), "r+b") as stream:

            def take() -> bool:
                with contextlib.suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return not is_locked(_DPKG_LOCKS[1])
                return False

            wait_for_lock(take, "dpkg's lock")
            os.environ["DPKG_FRONTEND_LOCKED"] = "true"
            try:
                self.read()
                yield
            finally:
                del os.environ["DPKG_FRONTEND_LOCKED"]

    def is_pinned(self, build: Build) -> bool:
        return any(self.place_of(held) == self.place_of(build) for held in self._held)

    def pin(self, pinned: Iterable[Build], free: Iterable[Build]) -> None:
        self._mark("hold", [build for build in pinned if build not in self._held])
        self._mark("unhold", [build for build in free if build in self._held])
        self.read()

    def automatic(self) -> List[Build]:
        return self._installed_as(output_of(["apt-mark", *_APT_OFFLINE, "showauto"]).split())

    def mark_automatic(self, builds: List[Build]) -> None:
        self._mark("auto", builds)

    def files_of(self, build: Build) -> List[str]:
        return re.findall(
            r"(?m)^/(?!\.$).*", run_package_tool(["dpkg-query", "--listfiles", with_arch(build)], check=False)
        )

    def conffiles_of(self, build: Build) -> List[str]:
        output = run_package_tool(
            ["dpkg-query", "--show", "--showformat", "${Conffiles}\\n", with_arch(build)], check=False
        )
        return re.findall(r"(?m)^ (/.*?) (?:[0-9a-f]{32}|newconffile)\b", output)

    def edited_files_of(self, build: Build) -> List[str]:
        return re.findall(
            r"(?m)^..5\S* +(?:c )?(/.*)", run_package_tool(["dpkg", "--verify", with_arch(build)], check=False)
        )

    def scripts_of(self, build: Build) -> Dict[str, str]:
        paths = run_package_tool(["dpkg-query", "--control-path", with_arch(build)], check=False).split()
        names = {path.rpartition(".")[2]: path for path in paths}
        return {name: text_of(names[name]) or "" for name in ("preinst", "postinst", "postrm") if name in names}

    def unowned(self, paths: List[str]) -> List[str]:
        """Returns the paths that belong to no installed package."""
        patterns = [re.sub(r"([][*?\\])", r"\\\1", path) for path in paths]
        output = run_package_tool(["dpkg-query", "--search", *patterns], check=False) if paths else ""
        names = {build.name for build in self.installed}
        owners = {path: re.findall(r"([^\s,:]+)[^\s,]*", who) for who, path in re.findall(r"(?m)^(.*?): (/.*)", output)}
        return [path for path in paths if names.isdisjoint(owners.get(path, ()))]

    def files_in(self, path: str) -> List[str]:
        found = re.findall(r"(?m)^\S{10} \S+ +\d+ \S+ \S+ \./(.+?)/?(?: -> .*| link to .*)?$", self._contents(path))
        return ["/" + row for row in found]

    def conffiles_in(self, path: str) -> List[str]:
        return re.findall(r"(?m)^/.*", run_package_tool(["dpkg-deb", "--info", path, "conffiles"], check=False))

    def cached_files(self, build: Build) -> List[str]:
        """Returns the package's files in apt's cache, of any version, so that one that was copied there counts too."""
        return glob.glob(_APT_ARCHIVES + glob.escape(build.name) + "_*.deb")

    def add_to_cache(self, path: str) -> None:
        """Keeps a download as apt would. It may be the only copy by the time of the next upgrade."""
        with contextlib.suppress(OSError):
            shutil.move(path, _APT_ARCHIVES + os.path.basename(path))

    def build_in(self, path: str) -> Optional[Build]:
        fields = output_of(["dpkg-deb", "--show", "--showformat", "${Package} ${Version} ${Architecture}", path], False)
        return Build(*fields.split()) if len(fields.split()) == len(Build._fields) else None

    def is_whole(self, path: str) -> bool:
        try:
            return bool(self._contents(path))
        except (PackageError, FileNotFoundError):
            return False

    def finish(self, leaving_builds: List[Build]) -> bool:
        """Completes an interrupted dpkg run, since apt would refuse to start. Returns whether there was one."""
        if not self.is_interrupted():
            return False
        broken = [build for build in leaving_builds if build in self.unfinished]
        if broken:
            force = "--force-remove-reinstreq,depends,hold"
            run_package_tool(["dpkg", "--remove", force, *map(with_arch, broken)], check=False)
        run_package_tool(["dpkg", "--configure", "--pending", "--force-confdef,confold"], check=False)
        self.read()
        return True

    def check(self, files: Dict[Build, str], removed: List[Build]) -> None:
        """Raises PackageError unless `transact` would do just this."""
        argv = [*self._transaction(files, removed), "--simulate", "--allow-change-held-packages"]
        steps = self.transaction_in(run_package_tool(argv))
        others = set(steps.incoming).difference(files) | set(steps.removed).difference(removed)
        if others:
            raise PackageError("apt would also change " + describe_builds(others))

    def transact(self, files: Dict[Build, str], removed: List[Build]) -> None:
        try:
            run_package_tool(self._transaction(files, removed))
        finally:
            self.read()

    def purge(self, builds: List[Build]) -> None:
        """Deletes what is left of removed packages. Their scripts may delete data."""
        places = set(map(self.place_of, builds))
        left = [
            build for build, state in self.states.items() if state == "config-files" and self.place_of(build) in places
        ]
        if left:
            run_package_tool(["dpkg", "--purge", *map(with_arch, left)])
            self.read()

    def drop_purge_script(self, build: Build) -> None:
        for path in run_package_tool(["dpkg-query", "--control-path", with_arch(build), "postrm"]).split():
            os.remove(path)

    def transaction_in(self, simulation: str) -> Transaction:
        found = re.findall(r"(?m)^Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+) .*?\[([\w-]+)\]\)", simulation)
        incoming = list(dict.fromkeys(Build(*row) for row in found))
        places = set(map(self.place_of, incoming))
        removed = self._installed_as(re.findall(r"(?m)^(?:Remv|Purg) (\S+)", simulation))
        replaced = [build for build in self.installed if self.place_of(build) in places and build not in incoming]
        return Transaction(incoming, [build for build in removed if self.place_of(build) not in places], replaced)

    def _contents(self, path: str) -> str:
        """Lists a package's file. That unpacks all of it, so it is done once."""
        status = os.stat(path)
        key = (path, status.st_ino, status.st_ctime_ns)
        if key not in self._listings:
            argv = ["env", "TAR_OPTIONS=--quoting-style=literal", "dpkg-deb", "--contents", path]
            self._listings[key] = run_package_tool(argv)
        return self._listings[key]

    def _installed_as(self, names: List[str]) -> List[Build]:
        places = {self.place_of(Build(name, "", arch)) for name, _, arch in (spec.partition(":") for spec in names)}
        return [build for build in self.installed if self.place_of(build) in places]

    def _transaction(self, files: Dict[Build, str], removed: List[Build]) -> List[str]:
        options = [*_APT_OFFLINE, *_APT_HAS_THE_LOCK, "-o", OUR_APT_RUN]
        options += ["-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold"]
        again = ["--reinstall"] if any(build in self.unfinished for build in files) else []
        removals = [with_arch(build) + "-" for build in removed]
        return ["apt-get", *options, *_APT_INSTALL, *again, *files.values(), *removals]

    def _mark(self, how: str, builds: List[Build]) -> None:
        if builds:
            run_package_tool(["apt-mark", *_APT_OFFLINE, *_APT_HAS_THE_LOCK, how, *map(with_arch, builds)])


class AptRepositories:
    """Simulates and downloads, and writes only to `folder`. Until `refresh`, it knows of no repository."""

    def __init__(self, folder: str, node: Dpkg) -> None:
        self._folder, self._node = folder, node
        self._own = ["-o", "Dir::Cache=" + folder, "-o", "Dir::Log=" + folder]
        # Many images turn these off, and then every call of apt would parse all lists again.
        self._own += ["-o", "Dir::Cache::pkgcache=pkgcache.bin", "-o", "Dir::Cache::srcpkgcache=srcpkgcache.bin"]
        self._sources = _APT_OFFLINE
        self._down: Tuple[str, ...] = ()

    @property
    def _options(self) -> List[str]:
        return self._own + self._sources

    def refresh(self) -> None:
        if self._sources is not _APT_OFFLINE:
            return
        lists, settings = self._folder + "/lists", self._folder + "/apt.conf"
        os.chmod(self._folder, 0o755)  # apt downloads as a user of its own.
        shutil.copytree("/var/lib/apt/lists", lists, symlinks=True, ignore=shutil.ignore_patterns("lock", "partial"))
        with open(settings, "w") as stream:
            stream.writelines(
                f"#clear APT::Update::{hook};\n" for hook in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
            )
            stream.write(f'Dir::State::lists "{lists}";\n')
        self._sources = ["-c", settings]
        limits = ["-o", "Acquire::Retries=0", "-o", "Acquire::http::Timeout=10"]
        output = output_of(["apt-get", *self._options, *limits, "update"], check=False, seconds=_APT_REFRESH_SECONDS)
        # apt keeps the old list of a repository that is down. It may try one file in several ways, and the last counts.
        tries = re.findall(r"(?m)^(\w+):\d+ (\S+ \S+) ((?:\S+ )?Packages|\w*Release)\b", output)
        last = {(source, file): result for result, source, file in tries}
        self._down = tuple(source + end for (source, _), result in last.items() if result == "Err" for end in " /")

    def prefer(self, names: str, versions: str) -> None:
        """Pins the packages and versions that match these regular expressions. apt would take the newest of each."""
        with open(self._folder + "/preferences", "w") as stream:
            stream.write("Package: /" + names + "/:any\nPin: version /" + versions + "/\nPin-Priority: 1100\n\n")
            stream.write(text_of("/etc/apt/preferences") or "")
        self._own += ["-o", "Dir::Etc::Preferences=" + self._folder + "/preferences"]

    def spec(self, build: Build) -> str:
        return with_arch(build) + "=" + build.version

    def spec_of_latest(self, build: Build, key: str) -> str:
        return with_arch(build)

    def offers(self, keys: Iterable[str], ignore_pins: bool = False) -> List[Build]:
        """Returns all builds that the names could stand for, the best first."""
        names = {key.partition(":")[0] for key in keys}
        arches = [self._node.native, *output_of(["dpkg", "--print-foreign-architectures"]).split()]
        specs = [name + ":" + arch for name in sorted(names) for arch in arches]
        return [build for build in apt_records(self._options, specs) if build.name in names] if specs else []

    def providers(self, key: str) -> List[str]:
        name = key.partition(":")[0]
        for record in re.split(r"(?m)^Package: ", output_of(["apt-cache", *self._options, "showpkg", name], False)):
            if record.startswith(name + "\n"):
                return sorted(set(re.findall(r"(?m)^(\S+) ", record.partition("Reverse Provides:")[2])))
        return []

    def downloadable(self, builds: Iterable[Build]) -> Set[Build]:
        builds = set(builds)
        listing = output_of(["apt-cache", *self._options, "madison", *map(with_arch, builds)]) if builds else ""
        offers = re.findall(r"(?m)^ *([^\s:]+):?(\S*) \| *(\S+) \| *(.* Packages)$", listing)
        found = {(name, arch, version) for name, arch, version, source in offers if not source.startswith(self._down)}
        return {build for build in builds if (*self._node.place_of(build), build.version) in found}

    def sizes(self, builds: List[Build]) -> Dict[Build, Tuple[int, int]]:
        """Returns the bytes of each one's file, and the bytes that it takes when installed."""
        records = apt_records(self._options, list(map(self.spec, builds))) if builds else {}
        return {
            build: (int(record.get("Size", 0)), 1024 * int(record.get("Installed-Size", 0)))
            for build, record in records.items()
        }

    def solve(self, specs: List[str], removed: List[Build], ignore_pins: bool = False) -> Transaction:
        """Returns the transaction that apt would run. `specs` can also be files. Raises PackageError if apt refuses."""
        argv = ["apt-get", *self._options, *_APT_INSTALL, "--simulate"]
        argv += ["--ignore-hold", "--allow-change-held-packages"] if ignore_pins else []
        argv += [*specs, *(with_arch(build) + "-" for build in removed)]
        return self._node.transaction_in(run_package_tool(argv))

    def orphaned_by(self, removed: List[Build]) -> List[Build]:
        argv = ["apt-get", *self._options, "--simulate", "autoremove"]
        before = self._node.transaction_in(run_package_tool(argv)).removed
        after = self._node.transaction_in(run_package_tool([*argv, *map(with_arch, removed)])).removed
        return [build for build in after if build not in before + removed]

    def download(self, builds: List[Build], folder: str) -> None:
        run_package_tool(["apt-get", *self._options, "download", *map(self.spec, builds)], folder=folder)
