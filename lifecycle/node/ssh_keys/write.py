"""Edits the files with a user's keys. ansible-core has no module for it."""

import contextlib
import json
import os
import pwd
from typing import Any, Dict, List, Optional, Set

from lifecycle.node.atomic import remove_temporary, replace_file
from lifecycle.node.changes import NotWrittenError, converge_all
from lifecycle.node.groups.read import account_entry
from lifecycle.node.ssh_keys.read import (
    ADDED_KEY_MARK,
    added_keys,
    fingerprint_in,
    folders_above,
    is_in_user_folder,
    keys_file_lines,
    options_by_key,
    other_keys_paths,
    rights_for_keys,
    saved_keys_paths,
)
from lifecycle.node.ssh_keys.sshd import keys_paths, sshd_settings

KeysFiles = Dict[str, Optional[List[str]]]
"""Each file's lines, or None if it is not there."""


def write_keys(items: List[Dict[str, Any]], check: bool) -> List[str]:
    return converge_all(converge_keys, items, check)


def converge_keys(item: Dict[str, Any], check: bool) -> bool:
    account = account_entry(pwd.getpwnam, item["name"])
    if account is None:
        if "saved" in item:
            return False
        raise NotWrittenError("there is no such user")
    if "saved" in item:
        by_name = json.loads(item["saved"])
        saved = dict(zip(saved_keys_paths(account, list(by_name)), by_name.values()))
        now = _keys_files(account, [*saved, *other_keys_paths(account, list(saved))])
        wanted = {path: _restored_keys(lines, saved, path, item["covers"]) for path, lines in now.items()}
    else:
        # Only the files that the run has saved are written.
        paths = item["paths"] or keys_paths(sshd_settings(item["name"]), account)[0]
        now = _keys_files(account, saved_keys_paths(account, paths))
        wanted = _declared_keys(now, item)
    if not check:
        for path, lines in wanted.items():
            with rights_for_keys(account, path):
                remove_temporary(os.fsencode(path))
                if lines is None and now[path] is not None:
                    os.unlink(path)
            if lines is not None and lines != now[path]:
                _write_keys(account, path, lines)
        for folder in saved_keys_paths(account, item.get("missing_folders", [])):
            with rights_for_keys(account, folder), contextlib.suppress(OSError):  # A folder that is not empty stays.
                os.rmdir(folder)
    return wanted != now


def _keys_files(account: Any, paths: List[str]) -> KeysFiles:
    files = {}
    for path in paths:
        with rights_for_keys(account, path):
            files[path] = keys_file_lines(account, path)
    return files


def _without_keys(lines: List[str], fingerprints: Set[str]) -> List[str]:
    return [line for line in lines if fingerprint_in(line) not in fingerprints]


def _declared_keys(now: KeysFiles, item: Dict[str, Any]) -> KeysFiles:
    """Returns the files as declared: a wrong key is removed from all, and a missing one is added to the first."""
    everything = [line for lines in now.values() for line in lines or ()]
    wanted, present, added = item["keys"], options_by_key(everything), added_keys(everything)
    covered = {*wanted, *added, *(present if item["exclusive"] else ())}
    wrong = {fingerprint for fingerprint in covered if present.get(fingerprint) != wanted.get(fingerprint)}
    files = {path: lines and _without_keys(lines, wrong) for path, lines in now.items()}
    new = []
    for fingerprint in (fingerprint for fingerprint in wanted if fingerprint in wrong):
        # When a key is no longer declared, the mark tells it apart from the user's own keys.
        if fingerprint in added or fingerprint not in present:
            new.append(ADDED_KEY_MARK + fingerprint)
        new += [line for line in json.loads(item["lines"]) if fingerprint_in(line) == fingerprint]
    if new and not files:
        raise NotWrittenError("sshd reads no file of this user's own")
    for path in list(files)[:1] if new else ():
        files[path] = [*(files[path] or ()), *new]
    return files


def _restored_keys(now: Optional[List[str]], saved: KeysFiles, path: str, covers: List[str]) -> Optional[List[str]]:
    """Returns a file's lines with the managed keys as they were saved. From an unsaved file, ours are removed."""
    given, lines = saved.get(path) or [], now or []
    if path not in saved:
        return now and _without_keys(lines, set(added_keys(lines)))
    earlier, present = options_by_key(given), options_by_key(lines)
    covered = {*covers, *added_keys(lines)}
    wrong = {
        fingerprint
        for fingerprint in covered
        if present.get(fingerprint) != (earlier.get(fingerprint) if fingerprint in covers else None)
    }
    if not wrong:
        return now
    lines = _without_keys(lines, wrong) + [line for line in given if fingerprint_in(line) in wrong.intersection(covers)]
    # Where nobody has added or removed a line since, the earlier order comes back too.
    return saved[path] if sorted(lines) == sorted(given) else lines


def _write_keys(account: Any, path: str, lines: List[str]) -> None:
    name, is_users = os.fsencode(path), is_in_user_folder(account, path)
    with contextlib.ExitStack() as opened:
        with rights_for_keys(account, path):
            before = os.lstat(name) if os.path.lexists(name) else None
            os.umask(0o022)
            for folder in reversed(folders_above(path)):
                if not os.path.isdir(folder):
                    os.mkdir(folder, 0o700 if is_users else 0o755)
            text = "".join(line + "\n" for line in lines)
            replace_file(name, text, 0o600 if is_users else 0o644)
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            opened.callback(os.close, descriptor)
        # An admin may have given the file another owner or group, which the user's rights cannot do again.
        if before and os.fstat(descriptor).st_uid == account.pw_uid != 0:
            with contextlib.suppress(PermissionError):
                os.fchown(descriptor, before.st_uid, before.st_gid)
