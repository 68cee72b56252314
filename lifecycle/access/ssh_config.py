"""Reads OpenSSH's client configuration.

asyncssh's reader knows a host by one name, where a node has a name and an address. It also takes included files in
no set order, and rejects a comment at the end of a line.
"""

import fnmatch
import getpass
import glob
import os
import re
import shlex
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.programs import run_program

_SINGLE = ("hostname", "user", "port", "proxyjump", "hostkeyalias", "identitiesonly", "identityagent")
_LISTS = ("userknownhostsfile", "globalknownhostsfile")
_CUMULATIVE = ("identityfile", "certificatefile")
_KEYWORDS = {*_SINGLE, *_LISTS, *_CUMULATIVE, "proxycommand", "host", "match", "include"}
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|[^\s"'\\])+|(?P<stray>\S)""")
_MAX_DEPTH = 16


@dataclass(frozen=True)
class _Line:
    keyword: str
    words: list[str]
    included: list[list["_Line"]]


@dataclass
class HostConfig:
    """The settings for one host, by lower-case keyword."""

    name: str
    address: str | None
    values: dict[str, list[str]] = field(default_factory=dict)

    def get(self, keyword: str) -> str | None:
        return self.values[keyword][0] if keyword in self.values else None

    @property
    def host(self) -> str:
        return (self.get("hostname") or "%h").replace("%h", self.address or self.name).replace("%%", "%")

    @property
    def port(self) -> int:
        return int(self.get("port") or 22)

    @property
    def user(self) -> str:
        return self.get("user") or getpass.getuser()

    def paths(self, keyword: str, *default: str) -> list[str]:
        """Returns a keyword's paths, with variables, tokens and `~` expanded."""

        def variable(found: re.Match[str]) -> str:
            return os.environ.get(found[1], found[0])

        named = (path for path in self.values.get(keyword, default) if path.lower() != "none")
        return [os.path.expanduser(self.expand(re.sub(r"\$\{(\w+)\}", variable, path))) for path in named]

    def expand(self, text: str, host: str | None = None, port: int | None = None) -> str:
        """Returns the text with OpenSSH's tokens, such as `%h`, replaced."""
        if "%" not in text:
            return text
        tokens = {
            "%": "%",
            "d": str(Path.home()),
            "h": host or self.host,
            "i": str(os.getuid()),
            "k": self.get("hostkeyalias") or self.name,
            "L": socket.gethostname().partition(".")[0],
            "l": socket.gethostname(),
            "n": host or self.name,
            "p": str(port or self.port),
            "r": self.user,
            "u": getpass.getuser(),
        }
        return re.sub(r"%(.)", lambda found: tokens.get(found[1], found[0]), text)


class SshConfig:
    """A parsed config file, with all that it includes."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lines = _read(path, depth=0) if path else []
        self._exit_statuses: dict[str, int] = {}

    def of(self, name: str, address: str | None = None, user: str | None = None, port: int | None = None) -> HostConfig:
        """Returns a host's settings from the blocks that match its name or address. The arguments override the file."""
        given = {"user": user, "port": port}
        config = HostConfig(name, address, {keyword: [str(value)] for keyword, value in given.items() if value})
        self._apply(self._lines, config)
        return config

    def _apply(self, lines: list[_Line], config: HostConfig, *, by_address: bool = True) -> None:
        names = [config.name, config.address] if config.address else [config.name]
        active = True
        for line in lines:
            if line.keyword == "host":
                active, by_address = _matches(line.words, names), _matches(line.words, names[-1:])
            elif line.keyword == "match":
                active, by_address = self._conditions_hold(line.words, config, names), not config.address
            elif not active:
                continue
            elif line.keyword == "include":
                for included in line.included:
                    self._apply(included, config, by_address=by_address)
            elif line.keyword in _CUMULATIVE:
                config.values.setdefault(line.keyword, []).extend(line.words)
            elif line.keyword.startswith("proxy"):
                if not config.values.keys() & {"proxyjump", "proxycommand"}:  # Whichever comes first wins.
                    config.values[line.keyword] = line.words
            elif line.keyword != "hostname" or by_address:  # The site's address beats a HostName for the name.
                config.values.setdefault(line.keyword, line.words)

    def _conditions_hold(self, conditions: list[str], config: HostConfig, names: list[str]) -> bool:
        subjects = {
            "host": [config.host, *names] if config.address else [config.host],
            "originalhost": names,
            "user": [config.user],
            "localuser": [getpass.getuser()],
        }
        words = iter(conditions)
        for word in words:
            criterion, _, argument = word.removeprefix("!").partition("=")
            criterion = criterion.lower()
            if criterion in ("all", "final", "canonical"):
                holds = criterion != "canonical"
            elif criterion == "exec":
                holds = self._succeeds(config.expand(argument or next(words, "false")))
            else:
                holds = _matches((argument or next(words, "")).split(","), subjects.get(criterion, []))
            if holds == word.startswith("!"):
                return False
        return True

    def _succeeds(self, command: str) -> bool:
        if command not in self._exit_statuses:
            # The command is not logged, since it may hold a secret.
            result = run_program(["/bin/sh", "-c", command], check=False, log_as="the SSH config's `Match exec`")
            self._exit_statuses[command] = result.status
        return self._exit_statuses[command] == 0


def _matches(patterns: Sequence[str], names: Sequence[str]) -> bool:
    def matches_a_name(pattern: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern.replace("[", "[[]")) for name in names)

    excluded = any(matches_a_name(pattern[1:]) for pattern in patterns if pattern.startswith("!"))
    return not excluded and any(matches_a_name(pattern) for pattern in patterns if not pattern.startswith("!"))


def _read(path: Path, depth: int) -> list[_Line]:
    try:
        text = path.read_text(errors="surrogateescape")
    except OSError as error:
        raise LifecycleError(f"cannot read the SSH config {path}: {error.strerror}") from None
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        found = re.fullmatch(r"(\w+)\s*=?\s*(.*)", line.strip())
        if found and (keyword := found[1].lower()) in _KEYWORDS:
            try:
                lines.append(_parse_line(keyword, found[2], depth))
            except ValueError as error:
                raise LifecycleError(f"{path}:{number}: {found[1]} {error}") from None
    return lines


def _parse_line(keyword: str, rest: str, depth: int) -> _Line:
    words = [rest] if keyword == "proxycommand" and rest else _words(rest)
    if not words:
        raise ValueError("has no value")
    if keyword == "port" and not (words[0].isdecimal() and 0 < int(words[0]) < 65536):
        raise ValueError("is not a number from 1 to 65535")
    if keyword != "include":
        return _Line(keyword, words, [])
    if depth >= _MAX_DEPTH:
        raise ValueError("includes the file itself")
    folder = Path.home() / ".ssh"
    paths = [folder / name for word in words for name in sorted(glob.glob(os.path.expanduser(word), root_dir=folder))]
    return _Line(keyword, words, [_read(path, depth + 1) for path in paths if path.is_file()])


def _words(text: str) -> list[str]:
    words = []
    for found in _WORD.finditer(text):
        if found[0].startswith("#"):
            break
        if found["stray"]:
            raise ValueError("has a quote that is not closed")
        # A backslash before a letter is not an escape here: DOMAIN\user.
        words += shlex.split(found[0]) if re.search(r"""["']|\\[ \\]""", found[0]) else [found[0]]
    return words
