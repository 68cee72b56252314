"""Parses ssh's command line as OpenSSH does, for the settings that a site's login supports. It runs nothing."""

import functools
import getopt
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

_FLAGS = "1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy"
_KEYWORD_OF = {"-l": "User", "-p": "Port", "-i": "IdentityFile", "-J": "ProxyJump"}
_ONLY_ABOUT_OUTPUT = ("-q", "-v", "-T", "-t", "-x", "-a")
_DESTINATION = re.compile(r"(?:(\w[\w.@\\-]*)@)?(\w[\w.-]*|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*)")
_URL = re.compile(r"ssh://(?:(\w[\w.-]*)@)?\[?(\w[\w.-]*|(?<=\[)[\w:.]+)\]?(?::(\d+))?/?")
_SILENCED = re.compile(r"\s+2>\s*/dev/null\s*$")
_TARGET = "target.invalid"
"""A placeholder for the host, so that equal arguments are parsed only once."""


@dataclass
class SshLogin:
    settings: dict[str, str] = field(default_factory=dict)
    """`address`, and the keys of `ssh` in site.yaml."""
    notes: list[str] = field(default_factory=list)
    """What is not carried over. The notes name options but never their values, which may be secrets."""


@dataclass
class _Options:
    values: dict[str, str] = field(default_factory=dict)
    """The values by lower-case keyword. That of -W is under `forward`."""
    lost: list[str] = field(default_factory=list)

    def read(self, words: Sequence[str]) -> list[str]:
        """Stores the options at the start of `words`, and returns the other words."""
        options, rest = getopt.getopt(list(words), _FLAGS)
        for flag, value in options:
            if flag == "-o":
                if not (parts := re.fullmatch(r"\s*([A-Za-z]\w*)(?:\s*=\s*|\s+)(\S.*?)\s*", value)):
                    raise ValueError
                self.set(parts[1], parts[2] if parts[1].lower() == "proxycommand" else parts[2].strip("\"'"))
            elif flag in _KEYWORD_OF:
                self.set(_KEYWORD_OF[flag], value)
            elif flag == "-W":
                self.values["forward"] = value
            elif flag not in _ONLY_ABOUT_OUTPUT:
                self.lost.append(flag)
        return rest

    def set(self, keyword: str, value: str | None) -> None:
        """Stores an option. As in OpenSSH the first value wins, and so does the first of ProxyJump and ProxyCommand."""
        name = keyword.lower()
        if not value:
            return
        if name == "identityfile":
            value = re.sub(r"^(\$HOME|\$\{HOME\}|%d)/", "~/", value)
            if re.search(r"[%$`]", value) or self.values.setdefault(name, value) != value:
                self.lost.append("IdentityFile")
        elif name in ("proxyjump", "proxycommand"):
            if name == "proxycommand" and self.values.get("proxyjump", "").lower() == "none":
                del self.values["proxyjump"]  # To OpenSSH, that rules out only a later ProxyJump.
            if not self.values.keys() & {"proxyjump", "proxycommand"}:
                self.values[name] = value
        elif name in ("user", "port", "hostname"):
            self.values.setdefault(name, value)
        else:
            self.lost.append(keyword)


@functools.lru_cache(maxsize=1024)
def read_arguments(first: str, user: str | None, port: str | None, *later: str) -> SshLogin:
    """Returns the login that ssh would use. The user and the port rank between `first` and `later`."""
    options, login = _Options(), SshLogin()
    for number, text in enumerate((first, *later)):
        try:
            if options.read(shlex.split(text)):
                raise ValueError
        except (ValueError, getopt.GetoptError):
            login.notes.append("some of its SSH arguments are not valid, so a jump host among them may be lost")
        if number == 0:
            options.set("User", user)
            options.set("Port", port)
    names = {"hostname": "address", "user": "user", "port": "port", "identityfile": "key"}
    login.settings = {key: options.values[keyword] for keyword, key in names.items() if keyword in options.values}
    if options.lost:
        login.notes.append(f"these SSH options are not carried over: {_listed(options.lost)}")
    _read_route(options, login)
    return login


def format_hop(user: str | None, host: str, port: str | int | None) -> str:
    """Returns a jump host as ProxyJump takes it: `user@host:port`, with an IPv6 address in brackets."""
    address = f"[{host}]" if ":" in host else host
    return (f"{user}@" if user else "") + address + (f":{port}" if port else "")


def _read_route(options: _Options, login: SshLogin) -> None:
    route = _Route()
    try:
        hops = route.hops_to(_TARGET, options)
    except (ValueError, getopt.GetoptError):
        what = "ProxyJump" if "proxyjump" in options.values else "ProxyCommand"
        login.notes.append(
            f"its {what} is not carried over, as it is not a plain SSH jump host. "
            "Put it into your SSH config, or the host is tried without it"
        )
        return
    if hops or options.values.keys() & {"proxyjump", "proxycommand"}:
        login.settings["jump"] = ",".join(hops) or "none"
    if keys := list(dict.fromkeys(route.keys)):
        login.settings["jump_key"] = keys[0]
    if lost := route.lost + (["IdentityFile"] if len(keys) > 1 else []):
        login.notes.append(f"these SSH options of its jump host are not carried over: {_listed(lost)}")
    login.notes += route.notes


@dataclass
class _Route:
    keys: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def hops_to(self, host: str, options: _Options) -> list[str]:
        """Returns the jump hosts, nearest first. Raises ValueError if the route uses anything else."""
        proxy, port = options.values.get("proxyjump") or options.values.get("proxycommand"), options.values.get("port")
        if not proxy or proxy.lower() == "none":
            return []
        proxy = _expanded(proxy, {"%": "%", "h": host, "n": host, "p": port or "22", "r": options.values.get("user")})
        hops = proxy.split(",") if "proxyjump" in options.values else self._hops_in(proxy, host, port or "22")
        if any(_TARGET in hop for hop in hops):
            raise ValueError
        return hops

    def _hops_in(self, command: str, host: str, port: str) -> list[str]:
        words, options = _words(command), _Options()
        if words[0] == "sshpass":
            words = _words(shlex.join(getopt.getopt(words[1:], "f:d:p:P:ev")[1]))
            self.notes.append("its jump host's password is not used; logins are by key, so install one")
        if words[0] != "ssh":
            raise ValueError
        destination, *rest = options.read(words[1:])
        if not (parts := _URL.fullmatch(destination) or _DESTINATION.fullmatch(destination)):
            raise ValueError
        options.set("User", parts[1])
        options.set("Port", parts[3] if parts.re is _URL else None)
        # ssh takes options after the destination too.
        remote = options.read(rest)
        if not (forward := options.values.get("forward")):
            forward = _relayed_to(_words(" ".join(remote)))
            self.notes.append("its jump host must allow TCP forwarding, which takes the place of nc or socat")
        if re.sub(r"[\[\]]", "", forward) != f"{host}:{port}":
            raise ValueError
        name = _expanded(options.values.get("hostname", "%h"), {"%": "%", "h": parts[2]})
        self.lost += options.lost
        self.keys += filter(None, [options.values.get("identityfile")])
        hop = format_hop(options.values.get("user"), name, options.values.get("port"))
        return [*self.hops_to(name, options), hop]


def _words(command: str) -> list[str]:
    """Splits a shell command into words, and strips the folder from its program."""
    program, *arguments = shlex.split(_SILENCED.sub("", command).strip().removeprefix("exec "))
    return [PurePath(program).name, *arguments]


def _relayed_to(words: list[str]) -> str:
    """Returns the `host:port` to which nc or socat on the jump host connects. Raises ValueError for other commands."""
    if words[0] in ("nc", "ncat", "netcat", "nc.openbsd", "nc.traditional"):
        return ":".join(getopt.gnu_getopt(words[1:], "46Nnvq:w:")[1])
    if found := re.fullmatch(r"(?i)socat (?:-|stdio) tcp[46]?(?:-connect)?:([^\s,]+)", " ".join(words)):
        return found[1]
    raise ValueError


def _expanded(text: str, tokens: dict[str, str | None]) -> str:
    def value_of(token: re.Match[str]) -> str:
        if not (value := tokens.get(token[1])):
            raise ValueError
        return value

    return re.sub(r"%(.)", value_of, text)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
