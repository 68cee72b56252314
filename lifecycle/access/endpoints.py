"""Works out how to reach a device, from the site and the user's SSH config."""

import getpass
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from asyncssh.config import SSHClientConfig

from lifecycle.errors import LifecycleError
from lifecycle.site.model import Login
from lifecycle.site.site import Site

_MAX_HOPS = 8


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    user: str
    key_alias: str
    """The name under which the host's key is filed."""
    keys: tuple[str, ...] = ()
    certificates: tuple[str, ...] = ()
    only_these_keys: bool = False
    agent: str = ""
    known_hosts: tuple[Path, ...] = ()
    proxy_command: str | None = None
    jump: "Endpoint | None" = None

    @property
    def known_as(self) -> str:
        return self.key_alias if self.port == 22 else f"[{self.key_alias}]:{self.port}"


class _Config(SSHClientConfig):
    """Lets the site's address stand in for HostName, so that blocks for the node's name still apply."""

    def __init__(self, alias: str, address: str | None, user: str | None, port: int | None) -> None:
        unset: Any = ()
        no_parent: Any = None
        super().__init__(no_parent, False, False, True, getpass.getuser(), user or unset, alias, port or unset)
        self.matched_by_name = False
        if address:
            self._options["Hostname"] = address

    def _match_host(self, option: str, args: list[str]) -> None:
        everything = "*" in args
        super()._match_host(option, args)
        self.matched_by_name |= self._matching and not everything

    # asyncssh dispatches through this table, which holds the base class's function.
    _handlers = SSHClientConfig._handlers | {"host": ("Host", _match_host)}  # type: ignore[assignment]


class Endpoints:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._resolved: dict[str, Endpoint] = {}
        if site.ssh.config:
            self._config: Path | None = self._required_file(site.ssh.config, "ssh > config")
        else:
            default = Path.home() / ".ssh" / "config"
            self._config = default if default.is_file() else None

    def login(self, name: str) -> Login:
        own = self._site.devices[name].ssh
        return self._site.ssh.model_copy(update=own.model_dump(exclude_none=True))

    def of(self, name: str) -> Endpoint:
        if name not in self._resolved:
            login, address = self.login(name), self._site.devices[name].address
            config = self._read(name, address, login.user, login.port)
            if address and not config.matched_by_name:
                config = self._read(address, None, login.user, login.port)
            key = str(self._required_file(login.key, "ssh > key")) if login.key else None
            self._resolved[name] = self._endpoint(address or name, config, login.jump, key, hops=0)
        return self._resolved[name]

    def jump_to_bmc(self, name: str) -> Endpoint | None:
        """A BMC is reached through the jump host that the SSH config gives its address, or else its node's."""
        bmc, node = self._site.nodes[name].bmc, self.of(name)
        assert bmc is not None
        chain = None if self.login(name).jump else self._read(bmc.endpoint[0], None, None, None).get("ProxyJump")
        return self._jump(str(chain), node.keys[0] if node.keys else None, hops=1) if chain else node.jump

    def _endpoint(self, alias: str, config: _Config, jump: str | None, key: str | None, hops: int) -> Endpoint:
        options: dict[str, Any] = config.get_options(False)
        host = options.get("Hostname", alias)
        chain = jump or options.get("ProxyJump")
        configured = [os.path.expanduser(path) for path in options.get("IdentityFile", ())]
        configured = [path for path in configured if os.path.exists(path) or os.path.exists(f"{path}.pub")]
        agent = options.get("IdentityAgent", "SSH_AUTH_SOCK") or ""
        user_files = options.get("UserKnownHostsFile", ["~/.ssh/known_hosts"])
        global_files = options.get("GlobalKnownHostsFile", ["/etc/ssh/ssh_known_hosts"])
        return Endpoint(
            host=host,
            port=options.get("Port", 22),
            user=options.get("User") or getpass.getuser(),
            key_alias=options.get("HostKeyAlias") or host,
            keys=tuple(dict.fromkeys([key, *configured] if key else configured)),
            certificates=tuple(os.path.expanduser(path) for path in options.get("CertificateFile", ())),
            # An agent full of other keys would use up the server's MaxAuthTries before the site's key is tried.
            only_these_keys=bool(options.get("IdentitiesOnly") or (key and not hops)),
            agent=os.environ.get(agent.lstrip("$"), "") if agent == "SSH_AUTH_SOCK" or agent[:1] == "$" else agent,
            known_hosts=tuple(Path(path).expanduser() for path in (*user_files, *global_files)),
            proxy_command=None if chain else options.get("ProxyCommand"),
            jump=self._jump(chain, key, hops + 1) if chain and chain != "none" else None,
        )

    def _jump(self, chain: str, key: str | None, hops: int) -> Endpoint:
        if hops > _MAX_HOPS:
            raise LifecycleError(f"the jump host {chain} is reached through itself; check ProxyJump in {self._config}")
        earlier, _, last = chain.rpartition(",")
        try:
            hop = urlsplit(last if last.startswith("ssh://") else f"ssh://{last}")
            user, alias, port = hop.username, hop.hostname or "", hop.port
        except ValueError:
            raise LifecycleError(f"{last!r} is not a jump host; write it like user@host:port") from None
        return self._endpoint(alias, self._read(alias, None, user, port), earlier or None, key, hops)

    def _read(self, alias: str, address: str | None, user: str | None, port: int | None) -> _Config:
        config = _Config(alias, address, user, port)
        try:
            if self._config:
                config.parse(self._config)
        except (ValueError, OSError) as error:
            raise LifecycleError(f"cannot use the SSH config {self._config}: {error}") from None
        return config

    def _required_file(self, name: str, setting: str) -> Path:
        path = self._site.root / os.path.expanduser(name)
        if not path.is_file():
            place = self._site.sources["site"].place(*setting.split(" > "))
            raise LifecycleError(f"{place}: {setting} names {name}, and there is no such file")
        return path
