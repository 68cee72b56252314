"""Protects the user's files during a transaction, and records what it leaves behind."""

import contextlib
import glob
import os
import re
import shutil
import stat
from typing import Any, Dict, Iterable, List, Optional, Set

from lifecycle.node.atomic import store_text
from lifecycle.node.copies import BROUGHT, OVERWRITTEN, keep_copy
from lifecycle.node.packages.apt import Dpkg
from lifecycle.node.packages.builds import SAVED_PACKAGES, Build
from lifecycle.node.packages.managers import Installed
from lifecycle.node.packages.records import record_of, write_record
from lifecycle.node.packages.saving import PackageStore
from lifecycle.node.packages.tools import file_sha256, run_package_tool
from lifecycle.node.reading import text_of

_PROTECTED = SAVED_PACKAGES + "/.protected"
_OVERWRITTEN = SAVED_PACKAGES + "/.overwritten"
_SPARE_COPY_LIST = SAVED_PACKAGES + "/.spare-copies"
_SPARE_COPIES = (".dpkg-dist", ".dpkg-new", ".dpkg-old", ".rpmnew", ".rpmsave", ".rpmorig")
_DATA_PATH = r"(?<![\w/}])/(?:var/(?:lib|log|spool|cache|backups)|etc|srv|opt|home)/[\w.+@-]+"
_SYSTEM_DATA_PATHS = ("/var/lib/dpkg", "/var/lib/systemd", "/etc/init.d", "/etc/default", "/etc/systemd", "/etc/passwd")


def _fingerprint(path: str) -> Optional[str]:
    if not os.path.islink(path) and not os.path.isfile(path):
        return None
    status = os.lstat(path)
    content = os.readlink(path) if os.path.islink(path) else file_sha256(path)
    return f"{status.st_mode:o} {status.st_uid} {status.st_gid} {content}"


def _directory_rights(path: str) -> Optional[List[int]]:
    status = os.lstat(path)
    return [stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid] if stat.S_ISDIR(status.st_mode) else None


def _only_entry(name: str, record: Dict[str, Any]) -> Dict[str, Any]:
    return {name: record[name]} if name in record else {}


def _is_file(path: str) -> bool:
    return os.path.lexists(path) and not os.path.isdir(path)


def _may_hold_data(path: str) -> bool:
    return bool(re.match(_DATA_PATH, path)) and path not in _SYSTEM_DATA_PATHS


def _record_name(build: Build) -> str:
    return "_".join(build)


def _copy_into(folder: str, paths: Iterable[str]) -> None:
    for path in filter(_is_file, paths):
        _copy_file("", folder, path)


def _copy_file(source: str, target: str, path: str) -> None:
    """Copies `path` from below one root to below another, with the directories that are missing there."""
    os.makedirs(target or "/", exist_ok=True)
    parts = path.split("/")
    for parent in ("/".join(parts[:end]) for end in range(2, len(parts))):
        if not os.path.isdir(target + parent):
            os.mkdir(target + parent)
            status = os.stat(source + parent)
            os.chown(target + parent, status.st_uid, status.st_gid)
            shutil.copystat(source + parent, target + parent)
    draft = target + path + ".lifecycle-new"
    run_package_tool(["cp", "--archive", "--no-target-directory", "--remove-destination", source + path, draft])
    os.replace(draft, target + path)


def _copied_into(folder: str) -> List[str]:
    return [os.path.join(parent, name)[len(folder) :] for parent, _, names in os.walk(folder) for name in names]


def _copy_back(folder: str, only_missing: bool) -> None:
    for path in _copied_into(folder):
        if not os.path.lexists(path) or (not only_missing and _fingerprint(path) != _fingerprint(folder + path)):
            _copy_file(folder, "", path)
    shutil.rmtree(folder, ignore_errors=True)


def _keep_copies(paths: Iterable[str], folder: str) -> None:
    for path in (path for path in paths if os.path.isfile(path) and not os.path.islink(path)):
        # On a full disk, putting the earlier files back matters more.
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            keep_copy(path, stream.read(), folder)


class FileKeeper:
    """Keeps managed files, edited configuration files and files older than the package unchanged in a transaction.

    Any other file that differs from what its package shipped is set aside before it is overwritten, for a rollback. A
    file that the site declares `absent` is removed again if the transaction creates it.
    """

    def __init__(self, node: Installed, managed: Iterable[str], absent: Iterable[str] = ()) -> None:
        self._node, self._managed, self._absent = node, set(managed), set(absent)
        PackageStore(node).create()
        self._owned: Set[str] = set()
        self._left: Dict[Build, List[str]] = {}
        self._scripts: Dict[Build, Dict[str, str]] = {}
        self._new_conffiles: Dict[Build, List[str]] = {}
        self._new_files: Dict[Build, List[str]] = {}
        self._found: Dict[str, Dict[str, Optional[List[int]]]] = {}
        # A run that was killed has left these to do.
        self._spare_copies: Set[str] = set((text_of(_SPARE_COPY_LIST) or "").splitlines())
        _copy_back(_PROTECTED, only_missing=True)

    def before_leaving(self, builds: Iterable[Build], removed: List[Build]) -> None:
        """Saves what must survive the removal or replacement of these builds."""
        node = self._node
        for build in (build for build in builds if build not in self._left):
            files, conffiles, edited = node.files_of(build), node.conffiles_of(build), node.edited_files_of(build)
            self._owned.update(files)
            self._scripts[build] = node.scripts_of(build)
            self._protect(path for path in files if path in self._managed or (path in edited and path in conffiles))
            self._watch(conffiles)
            write_record(_record_name(build), {path: _fingerprint(path) for path in conffiles})
            patched = [path for path in edited if path not in conffiles and path not in self._managed]
            aside = self._set_aside_folder(node.key_of(build), build.version)
            _copy_into(aside, patched)
            if build in removed:
                self._protect(patched)
                self._left[build] = files + self._data_of(build)
            else:
                self._left[build] = [*conffiles, aside] if patched else conffiles

    def before_arriving(self, files: Dict[Build, str]) -> None:
        """Saves what the installation of these package files would overwrite."""
        node = self._node
        for build, file in files.items():
            key, paths, conffiles = node.key_of(build), node.files_in(file), node.conffiles_in(file)
            found = [path for path in paths if path not in self._owned and _is_file(path)]
            self._watch(conffiles)
            # dpkg keeps a configuration file that was there first, and rpm may not.
            self._protect(
                path for path in found if path in self._managed or (path in conffiles and node.family == "rhel")
            )
            if not any(node.key_of(build) == key for build in node.installed):
                shutil.rmtree(self._set_aside_folder(key, "absent"), ignore_errors=True)
            _copy_into(
                self._set_aside_folder(key, "absent"),
                (path for path in found if path not in {*conffiles, *self._managed}),
            )
            there = (
                path for path in paths if os.path.lexists(path) and (path not in self._owned or os.path.isdir(path))
            )
            self._found[key] = {path: _directory_rights(path) for path in there}
            if any(node.key_of(build) == key for build in node.installed):
                self._found[key] = record_of(key).get("found", self._found[key])
            else:
                write_record(key, {"found": self._found[key], **_only_entry("conffiles", record_of(key))})
            ours = record_of(key).get("conffiles", {})
            self._new_files[build] = paths
            self._new_conffiles[build] = [path for path in conffiles if _fingerprint(path) in (None, ours.get(path))]
        self._spare_copies.update(path for path in self._absent if not os.path.lexists(path))
        if self._spare_copies:
            store_text(_SPARE_COPY_LIST, "\n".join(sorted(self._spare_copies)))

    def purge(self, builds: List[Build], with_scripts: bool, going: Iterable[str] = ()) -> None:
        """Takes away the configuration files that are as our installation left them, and perhaps the data.

        Without `with_scripts` this skips packages that have a script for it, which could delete anything.
        `going` are files that are about to be deleted.
        """
        node, chosen = self._node, []
        for build in builds:
            record = record_of(node.key_of(build))
            ours = record.get("conffiles")
            # dpkg would take a configuration file that we delete for a person's choice, and never install it again.
            if not with_scripts and isinstance(node, Dpkg) and not set(going).isdisjoint(node.conffiles_of(build)):
                node.drop_purge_script(build)
            if with_scripts or "postrm" not in node.scripts_of(build):
                chosen.append(build)
                self._protect([*node.edited_files_of(build), *record.get("found", ())])
                for path in node.conffiles_of(build):
                    self._protect([path] if ours is not None and _fingerprint(path) != ours.get(path) else [])
                    # dpkg also deletes what looks like an editor's copy.
                    folder, name = map(glob.escape, os.path.split(path))
                    copies = glob.glob(folder + "/" + name + "[~%.]*") + glob.glob(folder + "/#" + name + "#")
                    self._protect(
                        path for path in copies if path not in self._spare_copies and path not in (ours or ())
                    )
                self._protect(self._managed if with_scripts else self._managed.intersection(node.conffiles_of(build)))
        node.purge(chosen)

    def finish(self, returning: List[Build]) -> List[str]:
        """Puts the protected files back, and returns the `absent` files that had appeared. Call it after errors too."""
        node = self._node
        unwanted = sorted(filter(_is_file, self._absent & self._spare_copies))
        _keep_copies(unwanted, BROUGHT)
        _keep_copies(self._written_meanwhile(), OVERWRITTEN)
        for build in (build for build in returning if build in node.installed):
            _copy_back(self._set_aside_folder(node.key_of(build), build.version), only_missing=False)
        _copy_back(_PROTECTED, only_missing=False)
        for path in (*self._spare_copies, _SPARE_COPY_LIST):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                os.remove(path)
        there = set(map(node.key_of, node.installed))
        for build, paths in self._left.items():
            key = node.key_of(build)
            if key not in there:
                self._record_removal(build, paths)
        for build in (build for build in self._new_conffiles if build in node.installed):
            key = node.key_of(build)
            left = {path for old, paths in self._left.items() if node.key_of(old) == key for path in paths}
            left = set(filter(os.path.lexists, left.difference(*self._new_files.values())))
            ours = {path: _fingerprint(path) for path in self._new_conffiles[build]}
            earlier = record_of(_record_name(build)) if build in returning else {}
            edited = [
                path for path in sorted(earlier) if path not in self._managed and _fingerprint(path) != earlier[path]
            ]
            write_record(key, {"conffiles": ours, "found": self._found[key], "left": sorted(left), "edited": edited})
        return unwanted

    def _written_meanwhile(self) -> Set[str]:
        """Returns the protected files that a package's script or a person has written during the transaction."""
        there = (
            path for path in _copied_into(_PROTECTED) if os.path.isfile(path) and os.path.isfile(_PROTECTED + path)
        )
        written = {path for path in there if file_sha256(path) != file_sha256(_PROTECTED + path)}
        for build, paths in self._new_files.items():
            if build in self._node.installed and not written.isdisjoint(paths):
                written -= set(paths).difference(self._node.edited_files_of(build))
        return written

    def _record_removal(self, build: Build, paths: List[str]) -> None:
        key = self._node.key_of(build)
        before = record_of(key)
        found = before.get("found", {})
        # The package manager deletes an empty directory although it was there first.
        for path, rights in sorted(found.items()):
            if rights and not os.path.lexists(path):
                os.makedirs(path)
                os.chown(path, *rights[1:])
                os.chmod(path, rights[0])
        _copy_back(self._set_aside_folder(key, "absent"), only_missing=True)
        brought = [path for path in set(paths).difference(found) if os.path.lexists(path)]
        if "found" not in before:
            # Nothing says what was there first, and a package also lists folders such as /usr.
            brought = [
                path for path in brought if path not in self._managed and (_is_file(path) or _may_hold_data(path))
            ]
        left = self._node.unowned(brought)
        record = {"left": sorted(left), "had_scripts": bool({"preinst", "postinst"} & {*self._scripts[build]})}
        if any(self._node.key_of(build) == key for build in self._node.states):
            record.update(_only_entry("conffiles", before), **_only_entry("found", before))
        write_record(key, record)

    def _data_of(self, build: Build) -> List[str]:
        """Returns where a package's data is likely to be."""
        named = re.findall(_DATA_PATH, "\n".join(self._scripts[build].values()))
        return [*filter(_may_hold_data, named), "/var/lib/" + build.name, "/var/log/" + build.name]

    def _protect(self, paths: Iterable[str]) -> None:
        _copy_into(_PROTECTED, (path for path in paths if not os.path.lexists(_PROTECTED + path)))

    def _watch(self, conffiles: List[str]) -> None:
        copies = (path + suffix for path in conffiles for suffix in _SPARE_COPIES)
        self._spare_copies.update(path for path in copies if not os.path.lexists(path))

    def _set_aside_folder(self, key: str, version: str) -> str:
        return os.path.join(_OVERWRITTEN, key, version)
