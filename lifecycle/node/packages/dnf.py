"""Packages on dnf 4 and rpm.

A pin is a name under `excludepkgs`, which needs no plugin. Only dnf's shell can install and remove in one transaction.
dnf can read `a-1` as a name or as a version of `a`, so builds are given to it in full, with their epoch.
"""

import contextlib
import glob
import os
import re
import shlex
import shutil
import tempfile
from typing import Dict, Iterable, Iterator, List, Optional, Set, Tuple

from lifecycle.node.atomic import store_text
from lifecycle.node.packages.builds import (
    Build,
    PackageError,
    Transaction,
    describe_builds,
    name_matches,
)
from lifecycle.node.packages.database import RPM_BUILD, RpmDatabase, rpm_builds
from lifecycle.node.packages.history import OUR_DNF_RUN
from lifecycle.node.packages.listing import RPM_DATABASES
from lifecycle.node.packages.tools import failure_cause_in, is_locked, run_package_tool, wait_for_lock
from lifecycle.node.reading import output_of, text_of

DNF_SETTINGS = "/etc/dnf/dnf.conf"
_DNF_IGNORE_PINS = ["--disableexcludes=main", "--disableplugin=versionlock"]
# With a limit, installing one kernel would remove another.
_DNF = ["dnf", "--color=never", "--setopt=install_weak_deps=0", "--setopt=installonly_limit=0"]
_DNF += ["--setopt=clean_requirements_on_remove=0", "--setopt=exit_on_lock=0"]
# These two plugins rewrite files in /etc whenever dnf runs.
_DNF += ["--disableplugin=subscription-manager,product-id"]
_DNF_OFFLINE = [*_DNF, "--disablerepo=*", *_DNF_IGNORE_PINS]
_DNF_REFRESH_SECONDS = 90
_MAIN_SECTION = r"(?ms)^\[main\][^\n]*\n?(.*?)(?=^\[|\Z)"
_LIST_SETTING = r"(?m)^{}[ \t]*=(.*(?:\n[ \t]+\S.*)*)\n?"


def _nevra(build: Build) -> str:
    return build.name + "-" + ("" if ":" in build.version else "0:") + build.version + "." + build.arch


def _listed(key: str, section: str) -> List[str]:
    values = re.findall(_LIST_SETTING.format(key), section)
    return str(values[-1]).replace(",", " ").split() if values else []


def _in_shell(dnf: List[str], installs: Iterable[str], removed: List[Build]) -> str:
    """Runs a transaction in dnf's shell, and returns the output. The shell always exits with 0, so check the result."""
    commands = [["install", *installs], ["remove", *map(_nevra, removed)]]
    with tempfile.NamedTemporaryFile("w", prefix=OUR_DNF_RUN) as script:
        script.writelines(" ".join(map(shlex.quote, command)) + "\n" for command in commands if command[1:])
        script.write("run\n")
        script.flush()
        return run_package_tool([*dnf, "--allowerasing", "shell", script.name])


class Rpm(RpmDatabase):
    """The node's packages. Those methods that write must be called inside `locked`."""

    def read(self) -> None:
        super().read()
        self._settings = ""
        if os.path.exists(DNF_SETTINGS):
            with open(DNF_SETTINGS, encoding="utf-8", errors="surrogateescape") as stream:
                self._settings = stream.read()
        self._main = "".join(re.findall(_MAIN_SECTION, self._settings)[:1])

    def is_busy(self) -> bool:
        holder = (text_of("/var/lib/dnf/rpmdb_lock.pid") or "").strip()
        is_dnf_running = holder.isdigit() and os.path.exists("/proc/" + holder)
        return is_dnf_running or any(is_locked(folder + "/.rpm.lock") for folder in RPM_DATABASES)

    def is_interrupted(self) -> bool:
        return False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for others. dnf cannot be lent a lock, and takes its own."""
        wait_for_lock(lambda: not self.is_busy(), "rpm's lock")
        self.read()
        yield

    def is_pinned(self, build: Build) -> bool:
        return name_matches(build.name, _listed("exclude", self._main) + _listed("excludepkgs", self._main))

    def pin(self, pinned: Iterable[Build], free: Iterable[Build]) -> None:
        """Edits `excludepkgs` in dnf.conf. Other names in that list, and the rest of the file, stay as they are."""
        pinned = list(pinned)
        freed = {build.name for build in free}.intersection(_listed("excludepkgs", self._main))
        freed -= {build.name for build in pinned}
        added = sorted({build.name for build in pinned if not self.is_pinned(build)})
        if not freed and not added:
            return
        text = self._settings if re.search(_MAIN_SECTION, self._settings) else "[main]\n" + self._settings
        main = re.search(_MAIN_SECTION, text)
        assert main
        found = list(re.finditer(_LIST_SETTING.format("excludepkgs"), main.group(1)))
        start, end = (main.start(1) + offset for offset in (found[-1].span() if found else (0, 0)))
        line = text[start:end].rstrip() or "excludepkgs="
        for name in freed:
            line = re.sub(r"([,\s]+|(?<==))" + re.escape(name) + r"(?=[,\s]|$)", "", line)
        line = re.sub(r"=[ \t]*,", "=", ",".join([line, *added]))
        head = text[:start] if text[:start].endswith("\n") else text[:start] + "\n"
        store_text(DNF_SETTINGS, head + ("" if line.endswith("=") else line + "\n") + text[end:])
        self.read()

    def automatic(self) -> List[Build]:
        with tempfile.TemporaryDirectory(prefix="lifecycle-") as folder:
            return DnfRepositories(folder, self).automatic()

    def mark_automatic(self, builds: List[Build]) -> None:
        if builds:
            run_package_tool([*_DNF_OFFLINE, "--assumeyes", "mark", "remove", *map(_nevra, builds)])

    def files_of(self, build: Build) -> List[str]:
        return self._paths("--list", _nevra(build))

    def conffiles_of(self, build: Build) -> List[str]:
        return self._paths("--configfiles", _nevra(build))

    def edited_files_of(self, build: Build) -> List[str]:
        output = run_package_tool(["rpm", "--verify", "--nodeps", "--noscripts", _nevra(build)], check=False)
        return re.findall(r"(?m)^(?:..5\S* +(?:[a-z] )?|\S*[MUG]\S* +c )(/.*)", output)

    def scripts_of(self, build: Build) -> Dict[str, str]:
        output = run_package_tool(["rpm", "--query", "--scripts", _nevra(build)], check=False)
        return {"postinst": output} if re.search(r"(?m)^p(re|ost)(install|trans) scriptlet", output) else {}

    def unowned(self, paths: List[str]) -> List[str]:
        """Returns the paths that belong to no installed package."""
        output = run_package_tool(["rpm", "--query", "--file", *paths], check=False) if paths else ""
        return re.findall(r"(?m)^file (.*) is not owned by any package$", output)

    def files_in(self, path: str) -> List[str]:
        return self._paths("--list", "--noghost", "--nosignature", "--package", path)

    def conffiles_in(self, path: str) -> List[str]:
        return self._paths("--configfiles", "--nosignature", "--package", path)

    def cached_files(self, build: Build) -> List[str]:
        return glob.glob("/var/cache/dnf/*/packages/" + glob.escape(build.name) + "-*.rpm")

    def add_to_cache(self, path: str) -> None:
        """Does nothing, since dnf keeps no downloads."""

    def build_in(self, path: str) -> Optional[Build]:
        argv = ["rpm", "--query", "--package", "--nosignature", "--queryformat", RPM_BUILD, path]
        return next(iter(rpm_builds(output_of(argv, check=False))), None)

    def is_whole(self, path: str) -> bool:
        return (
            run_package_tool(["rpm", "--checksig", "--nosignature", path], check=False)
            .rstrip()
            .endswith(": digests OK")
        )

    def finish(self, leaving_builds: List[Build]) -> bool:
        """Removes the duplicate builds that an interrupted transaction leaves. Returns whether there were any."""
        places = [self.place_of(build) for build in self.installed]
        doubles = [
            build for build in leaving_builds if build in self.installed and places.count(self.place_of(build)) > 1
        ]
        if doubles:
            run_package_tool(["rpm", "--erase", "--nodeps", "--noscripts", *map(_nevra, doubles)])
            self.read()
        return bool(doubles)

    def check(self, files: Dict[Build, str], removed: List[Build]) -> None:
        """Raises PackageError unless `transact` would do just this."""
        steps = self.transaction_in(_in_shell([*_DNF_OFFLINE, "--assumeno", "--verbose"], files.values(), removed))
        others = set(steps.incoming).symmetric_difference(files) | set(steps.removed).symmetric_difference(removed)
        if others:
            raise PackageError("dnf would not do as planned with " + describe_builds(others))

    def transact(self, files: Dict[Build, str], removed: List[Build]) -> None:
        output = _in_shell([*_DNF_OFFLINE, "--assumeyes"], files.values(), removed)
        self.read()
        if not set(self.installed).issuperset(files) or not set(self.installed).isdisjoint(removed):
            raise PackageError("dnf failed: " + failure_cause_in(output))

    def purge(self, builds: List[Build]) -> None:
        """Does nothing, since rpm keeps no record of a removed package."""

    def transaction_in(self, simulation: str) -> Transaction:
        refusal = r"(?m)^( ?Problem|No match for argument|All matches were filtered|Error: (?!Operation aborted))"
        if re.search(refusal, simulation):
            raise PackageError("dnf failed: " + failure_cause_in(simulation))
        found = re.findall(r"(?m)^---> Package (\S+)\.(\w+) (\S+) will be (.*)$", simulation)
        if not found and not re.search(r"already installed|Nothing to do", simulation):
            raise PackageError(
                "dnf does not say what it would do, and this needs dnf 4: " + failure_cause_in(simulation)
            )
        verbs = [(Build(name, version, arch), verb) for name, arch, version, verb in found]
        incoming = list(
            dict.fromkeys(build for build, verb in verbs if verb in ("installed", "an upgrade", "a downgrade"))
        )
        places = {self.place_of(build) for build, verb in verbs if verb in ("an upgrade", "a downgrade")}
        gone = {build for build, verb in verbs if verb in ("erased", "obsoleted")}
        # What a downgrade obsoletes is only in the table.
        obsoleted = re.findall(r"(?m)^ +replacing +(\S+)\.(\w+) +(\S+)", simulation)
        gone.update(Build(name, version, arch) for name, arch, version in obsoleted)
        replaced = [build for build in self.installed if self.place_of(build) in places]
        return Transaction(
            incoming, [build for build in self.installed if build in gone and build not in replaced], replaced
        )

    def _paths(self, *arguments: str) -> List[str]:
        return re.findall(r"(?m)^/.*", run_package_tool(["rpm", "--query", *arguments], check=False))


class DnfRepositories:
    """Simulates and downloads, and writes only to `folder`. Until `refresh`, it knows of no repository."""

    def __init__(self, folder: str, node: Rpm) -> None:
        self._folder, self._node = folder, node
        self._copy("/var/lib/dnf", "persistdir")
        settings = [f"{name}={folder}/{name}" for name in ("cachedir", "persistdir", "logdir")]
        settings += ["*.skip_if_unavailable=1", "*.timeout=10"]
        self._own = [*_DNF, *("--setopt=" + setting for setting in settings)]
        self._sources = ["--disablerepo=*"]
        self._sizes: Dict[Build, Tuple[int, int]] = {}

    def refresh(self) -> None:
        if self._sources:
            self._sources = []
            shutil.rmtree(self._folder + "/cachedir", ignore_errors=True)
            self._copy("/var/cache/dnf", "cachedir")
            output_of([*self._dnf(), "--refresh", "makecache"], check=False, seconds=_DNF_REFRESH_SECONDS)

    def prefer(self, names: str, versions: str) -> None:
        """Ignores module streams, which hide all versions except those of the enabled stream."""
        self._own.append("--setopt=*.module_hotfixes=1")

    def spec(self, build: Build) -> str:
        return _nevra(build)

    def spec_of_latest(self, build: Build, key: str) -> str:
        return key

    def offers(self, keys: Iterable[str], ignore_pins: bool = False) -> List[Build]:
        """Returns all builds that the names could stand for, the best first."""
        keys = list(keys)
        offered = self._query(keys, ignore_pins=ignore_pins) if keys else []
        offered += [build for key in keys for build in self._node.named(key, self._node.installed)]
        return sorted(dict.fromkeys(offered), key=_rpm_order, reverse=True)

    def providers(self, key: str) -> List[str]:
        found = self._query(["--whatprovides", key]) + self._query([key])
        return sorted({build.name for build in found + self._query(["--installed", "--whatprovides", key])})

    def downloadable(self, builds: Iterable[Build]) -> Set[Build]:
        builds = set(builds)
        everything = ["--disableexcludes=all", "--disableplugin=versionlock", "--disable-modular-filtering"]
        # Without --refresh, dnf would go by the old list of a repository that is down.
        return builds.intersection(self._query(["--refresh", *everything, *map(_nevra, builds)]) if builds else ())

    def sizes(self, builds: List[Build]) -> Dict[Build, Tuple[int, int]]:
        """Returns the bytes of each one's file, and the bytes that it takes when installed."""
        unknown = [_nevra(build) for build in builds if build not in self._sizes]
        if unknown:
            self._query(unknown, ignore_pins=True)
        return {build: self._sizes[build] for build in builds if build in self._sizes}

    def automatic(self) -> List[Build]:
        argv = [*self._dnf(ignore_pins=True), "repoquery", "--installed", "--queryformat", "%{name} %{arch} %{reason}"]
        found = re.findall(r"(?m)^(\S+) (\S+) (?:weak-)?dependency$", run_package_tool(argv))
        return [build for build in self._node.installed if (build.name, build.arch) in found]

    def solve(self, specs: List[str], removed: List[Build], ignore_pins: bool = False) -> Transaction:
        """Returns the transaction that dnf would run. `specs` can also be files. Raises PackageError if dnf refuses."""
        return self._node.transaction_in(_in_shell([*self._dnf(ignore_pins), "--verbose"], specs, removed))

    def orphaned_by(self, removed: List[Build]) -> List[Build]:
        dnf = [argument.replace("_on_remove=0", "_on_remove=1") for argument in self._dnf()]
        steps = self._node.transaction_in(_in_shell([*dnf, "--verbose"], [], removed))
        return [build for build in steps.removed if build not in removed]

    def download(self, builds: List[Build], folder: str) -> None:
        dnf = [*self._own, "--assumeyes", "--disableplugin=versionlock", "--disableexcludes=all", "--allowerasing"]
        for verb, are_installed in (("reinstall", True), ("install", False)):
            specs = [_nevra(build) for build in builds if (build in self._node.installed) == are_installed]
            ignore_streams = ["--setopt=*.module_hotfixes=1"] if are_installed else []
            if specs:
                run_package_tool([*dnf, *ignore_streams, "--downloadonly", "--destdir=" + folder, verb, *specs])

    def _dnf(self, ignore_pins: bool = False) -> List[str]:
        return [*self._own, "--assumeno", *self._sources, *(_DNF_IGNORE_PINS if ignore_pins else ())]

    def _copy(self, real: str, name: str) -> None:
        if os.path.isdir(real):
            shutil.copytree(real, self._folder + "/" + name, ignore=shutil.ignore_patterns("packages", "*.pid"))

    def _query(self, arguments: List[str], ignore_pins: bool = False) -> List[Build]:
        form = "found %{name} %{evr} %{arch} %{downloadsize} %{installsize}"
        argv = [*self._dnf(ignore_pins), "--quiet", "repoquery", "--queryformat", form, *arguments]
        rows = re.findall(r"(?m)^found (\S+) (\S+) (\S+) (\d+) (\d+)$", output_of(argv, seconds=_DNF_REFRESH_SECONDS))
        found = {Build(*row[:3]): (int(row[3]), int(row[4])) for row in rows if row[2] != "src"}
        self._sizes.update(found)
        return list(found)


def _rpm_order(build: Build) -> List[List[Tuple[int, int, str]]]:
    """Sorts as rpm does: `~` before the end of a version, `^` after it, then letters, then numbers."""
    epoch, _, rest = build.version.rpartition(":")
    ranks = {"~": 0, "": 1, "^": 2}
    parts = ([*re.findall(r"\d+|[A-Za-z]+|[~^]", text), ""] for text in (epoch or "0", *rest.rsplit("-", 1)))
    return [
        [(4, int(token), "") if token.isdigit() else (ranks.get(token, 3), 0, token) for token in part]
        for part in parts
    ]
