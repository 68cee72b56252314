"""Reads authorized keys."""

import binascii
import contextlib
import grp
import os
import pwd
import re
import stat
from typing import Any, Dict, Iterator, List, Optional

from lifecycle.node.digests import sha256
from lifecycle.node.distribution import os_family
from lifecycle.node.groups.read import account_entry, account_rows, default_home
from lifecycle.node.reading import Readings, UnreadableError, one_by_one
from lifecycle.node.ssh_keys.sshd import keys_paths, sshd_says_yes, sshd_settings

ADDED_KEY_MARK = "# added by lifecycle: "
_LARGEST_KEYS_FILE = 2**20
_KEY_PATTERN = r"((?:ssh|ecdsa|sk|rsa|webauthn)-[\w@.-]+)[ \t]+([A-Za-z0-9+/=]+)(?:\s|$)"
_OPTIONS_PATTERN = r'((?:[^ \t"]|"(?:\\"|\\(?!")|[^"\\])*")+)[ \t]+'


class KeysFileError(OSError):
    pass


def authorized_key(line: str) -> Optional[Dict[str, Any]]:
    """Parses a line of authorized_keys. Returns None if it holds no key."""
    text = line.strip(" \t\r")
    found = re.match("()" + _KEY_PATTERN, text) or re.match(_OPTIONS_PATTERN + _KEY_PATTERN, text)
    if not found or text.startswith("#"):
        return None
    try:
        blob = binascii.a2b_base64(found.group(3))
    except binascii.Error:
        return None
    digest = binascii.b2a_base64(bytes.fromhex(sha256(blob))).decode().rstrip("=\n")
    return {"fingerprint": "SHA256:" + digest, "options": found.group(1), "type": found.group(2), "blob": blob}


def options_by_key(lines: List[str]) -> Dict[str, str]:
    """Returns each key's options by fingerprint. Those of a key that appears several times are joined."""
    options: Dict[str, List[str]] = {}
    for key in filter(None, map(authorized_key, lines)):
        options.setdefault(key["fingerprint"], []).append(key["options"] or "no options")
    return {fingerprint: " | ".join(sorted(set(variants))) for fingerprint, variants in options.items()}


def added_keys(lines: List[str]) -> List[str]:
    """Returns the fingerprints of the keys that are marked as added by us."""
    return [line[len(ADDED_KEY_MARK) :].strip() for line in lines if line.startswith(ADDED_KEY_MARK)]


def fingerprint_in(line: str) -> Optional[str]:
    """Returns the fingerprint of the key on the line, or of the key that the line marks as ours."""
    key = authorized_key(line)
    return key["fingerprint"] if key else next(iter(added_keys([line])), None)


def our_key_lines(lines: List[str]) -> List[str]:
    added = added_keys(lines)
    return [line for line in lines if fingerprint_in(line) in added]


@contextlib.contextmanager
def rights_of_user(account: Any) -> Iterator[None]:
    """Acts as the user. A link in the home then cannot lead to root's files, and NFS root squash does no harm."""
    if os.geteuid() != 0:
        yield
        return
    gid, groups = os.getegid(), os.getgroups()
    try:
        os.setgroups([account.pw_gid])
        os.setegid(account.pw_gid)
        os.seteuid(account.pw_uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)


def folders_above(path: str) -> List[str]:
    """Returns the path's parent folders, from the nearest to the root."""
    folder = os.path.dirname(path)
    return [folder] if folder == os.path.dirname(folder) else [folder, *folders_above(folder)]


def is_in_user_folder(account: Any, path: str) -> bool:
    """Returns whether the file is in the user's home, or in another folder that root does not own."""
    folders = folders_above(path)
    if os.path.normpath(account.pw_dir) in folders[:-1]:
        return True
    return any(os.path.exists(folder) and os.stat(folder).st_uid != 0 for folder in reversed(folders))


def rights_for_keys(account: Any, path: str) -> Any:
    """Returns a context with the user's rights, unless only root can get at the file's folder."""
    return rights_of_user(account) if is_in_user_folder(account, path) else contextlib.ExitStack()


def keys_file_lines(account: Any, path: str) -> Optional[List[str]]:
    """Returns a key file's lines, or None if there is no such file. Call it inside `rights_for_keys`."""
    folder = os.path.dirname(path)
    for checked in (path,) if folder == account.pw_dir else (folder, path):
        if os.path.islink(checked):
            raise KeysFileError(checked + " is a symbolic link, which is not followed")
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    except (PermissionError, NotADirectoryError) as error:
        raise KeysFileError(f"{account.pw_name} cannot read {path}: {error.strerror}") from None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_KEYS_FILE:
            raise KeysFileError(path + " is not a plain file of at most 1 MiB")
        text = os.read(descriptor, _LARGEST_KEYS_FILE).decode("utf-8", "surrogateescape")
    finally:
        os.close(descriptor)
    return (text[:-1] if text.endswith("\n") else text).split("\n") if text else []


def saved_keys_paths(account: Any, saved: List[str]) -> List[str]:
    """Returns the absolute paths of a snapshot's files. A relative path is in the home."""
    return [os.path.join(account.pw_dir, path) for path in saved]


def other_keys_paths(account: Any, saved: List[str]) -> List[str]:
    """Returns the files that sshd reads and the snapshot lacks. A broken sshd_config must not stop a rollback."""
    try:
        return [path for path in keys_paths(sshd_settings(account.pw_name), account)[0] if path not in saved]
    except UnreadableError:
        return []


def read_ssh_keys(keys: Dict[str, Any], snapshot: bool) -> Readings:
    return one_by_one(keys, lambda name: _read_keys_of(name, keys[name] or {}, snapshot))


def _read_keys_of(name: str, asked: Dict[str, Any], snapshot: bool) -> Dict[str, Any]:
    account = account_entry(pwd.getpwnam, name)
    reading: Dict[str, Any] = {"name": name, "has_account": account is not None, "files": []}
    if "saved" in asked:
        saved = saved_keys_paths(account, asked["saved"]) if account else []
        others = other_keys_paths(account, saved) if account else []
        reading["files"] = [_read_keys_file(account, path, None, snapshot) for path in saved]
        reading["files"] += [dict(_read_keys_file(account, path, None, snapshot), is_unsaved=True) for path in others]
    elif account or snapshot:
        account = _future_account(name, account, asked) if snapshot else account
        settings = sshd_settings(name, asked.get("sshd_files"))
        paths, reading["shared"] = keys_paths(settings, account)
        reading["files"] = [_read_keys_file(account, path, settings, snapshot) for path in paths]
        if not sshd_says_yes(settings, "pubkeyauthentication"):
            reading["unused"] = f"sshd takes no keys for {name}: it has PubkeyAuthentication no"
        elif not paths:
            reading["unused"] = (
                f"sshd reads no file of {name}'s own: AuthorizedKeysFile is {settings['authorizedkeysfile']}"
            )
    return reading


def _future_account(name: str, now: Any, asked: Dict[str, Any]) -> Any:
    """Returns the account with the home that the same apply gives it, where there may be keys already."""
    home = asked.get("home") or (now.pw_dir if now else default_home(name))
    if now and home == now.pw_dir:
        return now
    uid, gid = (now.pw_uid, now.pw_gid) if now else (asked.get("uid"), None)
    if os.path.exists(home):
        uid, gid = os.stat(home).st_uid if uid is None else uid, os.stat(home).st_gid if gid is None else gid
    return pwd.struct_passwd((name, "x", uid, gid, "", home, ""))


def _read_keys_file(account: Any, path: str, settings: Optional[Dict[str, str]], snapshot: bool) -> Dict[str, Any]:
    """Reads one key file. With sshd's `settings`, the result also says why sshd would ignore the file."""
    found: Dict[str, Any] = {"path": path, "lines": None, "is_users": is_in_user_folder(account, path)}
    if account.pw_gid is None and found["is_users"]:  # The home is yet to be made.
        return dict(
            found, missing_folders=[folder for folder in folders_above(path) if folder.startswith(account.pw_dir + "/")]
        )
    with rights_for_keys(account, path):
        try:
            found["lines"] = keys_file_lines(account, path)
        except KeysFileError as error:
            return dict(found, problem=str(error))
        found["ignored"] = settings and _why_sshd_ignores(account, path, sshd_says_yes(settings, "strictmodes"))
        if snapshot:
            folders = folders_above(path)
            nearest = next(filter(os.path.isdir, folders))
            found["missing_folders"] = folders[: folders.index(nearest)]
            if not os.access(nearest, os.W_OK, effective_ids=True):
                who = f"{account.pw_name}, as whom keys are written," if found["is_users"] else "the login"
                found["unwritable"] = f"{who} cannot write to {nearest}"
    return found


def _why_sshd_ignores(account: Any, path: str, is_strict: bool) -> Optional[str]:
    """Returns why sshd ignores the file: the user cannot read it or, with StrictModes, others can replace it."""
    real, home = os.path.realpath(path), os.path.realpath(account.pw_dir)
    folders = folders_above(real)
    for checked in filter(
        os.path.exists, [real, *(folders[: folders.index(home) + 1] if home in folders else folders)]
    ):
        status = os.stat(checked)
        if is_strict and status.st_uid not in (0, account.pw_uid):
            return f"sshd ignores {path}, since {checked} belongs to uid {status.st_uid}"
        if is_strict and (
            status.st_mode & 0o002 or (status.st_mode & 0o020 and not _is_private_group(status, account))
        ):
            return f"sshd ignores {path}, since others can write to {checked}"
        needed = stat.S_IROTH if checked == real else stat.S_IXOTH
        if os.geteuid() == 0 and account.pw_uid not in (0, status.st_uid) and not status.st_mode & needed:
            groups = () if account.pw_gid is None else os.getgrouplist(account.pw_name, account.pw_gid)
            if not (status.st_mode & needed << 3 and status.st_gid in groups):
                return f"sshd ignores {path}, since {account.pw_name} cannot read {checked}"
    return None


def _is_private_group(status: os.stat_result, account: Any) -> bool:
    """Returns whether the user is the group's only member. Debian's sshd lets such a group write."""
    group = account_entry(grp.getgrgid, status.st_gid)
    members = {row[0] for row in account_rows("/etc/passwd") if row[3:4] == [str(status.st_gid)]}
    return bool(group and os_family() == "debian" and members.union(group.gr_mem) == {account.pw_name})
