"""Finds the files from which sshd takes an account's keys."""

import fnmatch
import glob
import os
import re
from typing import Any, Dict, Iterator, List, Optional, Tuple

from lifecycle.node.reading import UnreadableError, output_of, text_of

_SSHD_DEFAULTS = {
    "authorizedkeysfile": ".ssh/authorized_keys .ssh/authorized_keys2",
    "pubkeyauthentication": "yes",
    "strictmodes": "yes",
}
_SSHD_CONFIGS = ("/etc/ssh/sshd_config", "/usr/etc/ssh/sshd_config")
_DEEPEST_INCLUDE = 16
SshdLine = Tuple[str, int, str, str, str]
"""A file, a line number, the Match condition or nothing, a keyword and its value."""


def sshd_settings(user: str, coming: Optional[Dict[str, str]] = None) -> Dict[str, str]:
    """Returns sshd's settings for a user's keys.

    It parses the config, which is quick, and runs sshd only if a Match block or an argument can change the result.
    `coming` has the texts that config files will have by the time that the keys are written.
    """
    arguments = _sshd_arguments()
    found: Dict[str, str] = {}
    needs_sshd = bool(re.search("(?i)(^| )-f|" + "|".join(_SSHD_DEFAULTS), " ".join(arguments)))
    for config in [path for path in _SSHD_CONFIGS if os.path.exists(path)][:1]:
        for _, _, condition, keyword, value in sshd_lines(config, coming or {}):
            if keyword.lower() in _SSHD_DEFAULTS:
                found.setdefault(keyword.lower(), value)
                needs_sshd = needs_sshd or bool(condition)
    if needs_sshd:
        output = output_of(["sshd", *arguments, "-T", "-C", f"user={user},host=unknown,addr=0.0.0.0"])
        found = dict(line.partition(" ")[::2] for line in output.splitlines())
    return {keyword: found.get(keyword, default) for keyword, default in _SSHD_DEFAULTS.items()}


def keys_paths(settings: Dict[str, str], account: Any) -> Tuple[List[str], List[str]]:
    """Returns the account's own files in sshd's order, and those that all accounts share."""
    tokens = {"%": "%", "h": account.pw_dir, "u": account.pw_name, "U": account.pw_uid}

    def expand(token: Any) -> str:
        if tokens.get(token.group(1)) is None:
            raise UnreadableError(f"AuthorizedKeysFile has {token.group()}, which is not known; state the user's uid")
        return str(tokens[token.group(1)])

    own: List[str] = []
    shared: List[str] = []
    for pattern in _sshd_words(settings["authorizedkeysfile"]):
        if pattern.lower() != "none":
            # sshd takes ~ for the home of the account that it runs as.
            pattern = os.path.expanduser(re.sub("^~/", "~root/", pattern))
            path = os.path.normpath(os.path.join(account.pw_dir, re.sub("%(.)", expand, pattern)))
            is_own = not pattern.startswith("/") or re.search("%[huU]", pattern.replace("%%", ""))
            # Since OpenSSH 10.0 a name can be a pattern.
            (own if is_own else shared).extend(sorted(glob.glob(path)) if re.search(r"[*?[]", pattern) else [path])
    return list(dict.fromkeys(own)), shared


def _sshd_arguments() -> List[str]:
    """Returns the -f and -o arguments of the listening sshd, from its process title."""
    pid = (text_of("/run/sshd.pid") or "").strip()
    title = (text_of("/proc/" + pid + "/cmdline") or "") if pid.isdigit() else ""
    found = re.match(r"(?:sshd: )?\S*sshd (.*?)(?: \[listener\].*)?$", title.replace("\0", " "))
    # The title has lost the quotes, so an option runs up to the next one.
    parts = re.findall(r"(?:^| )(-[fo]) ?(.*?)(?= -\w|\s*$)", found.group(1)) if found else []
    return [word for part in parts for word in part]


def sshd_lines(path: str, coming: Dict[str, str], outer: str = "", depth: int = 0) -> Iterator[SshdLine]:
    """Yields the settings in the order in which sshd reads them. A Match block ends with its file."""
    try:
        text = coming[path] if path in coming else text_of(path) or ""
    except IsADirectoryError:
        return
    except OSError as error:
        raise UnreadableError(f"{path} says which keys count, and cannot be read: {error.strerror}") from None
    condition = outer
    for number, line in enumerate(text.split("\n"), 1):
        for keyword, value in re.findall(r"^[ \t]*(\w+)[ \t=]+(.*)", line):
            words = _sshd_words(value)
            if keyword.lower() == "match":
                condition = outer + " ".join(words)
            elif keyword.lower() != "include":
                yield path, number, condition, keyword, value.strip()
            elif depth < _DEEPEST_INCLUDE:
                for pattern in (os.path.normpath(os.path.join("/etc/ssh", word)) for word in words):
                    for included in sorted({*glob.glob(pattern), *fnmatch.filter(coming, pattern)}):
                        yield from sshd_lines(included, coming, condition, depth + 1)


def sshd_says_yes(settings: Dict[str, str], keyword: str) -> bool:
    return [word.lower() for word in _sshd_words(settings[keyword])] != ["no"]


def _sshd_words(value: str) -> List[str]:
    words = re.findall(r"""(?:^|\s)#.*|((?:[^\s"']|"[^"]*"|'[^']*')+)""", value)
    return [re.sub("[\"']", "", word) for word in words if word]
