"""Works out how to reach a device, from the site and the user's SSH config."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from lifecycle.access.ssh_config import HostConfig, SshConfig
from lifecycle.errors import LifecycleError
from lifecycle.site.model import Bmc, Login
from lifecycle.site.site import Site

_MAX_HOPS = 8
_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<bracketed>.+)\]|(?P<host>[^:@\[\]]+))(?::(?P<port>\d{1,5}))?")


@dataclass(frozen=True)
class Endpoint:
    """A host and port, with the login for it and the route that leads there."""

    host: str
    port: int
    user: str
    key_alias: str | None = None
    keys: tuple[str, ...] = ()
    certificates: tuple[str, ...] = ()
    only_these_keys: bool = False
    agent: str = ""
    known_hosts: tuple[Path, ...] = ()
    proxy_command: str | None = None
    jump: "Endpoint | None" = None

    @property
    def address(self) -> str:
        """The host and port, as in a URL."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def description(self) -> str:
        """The user, address and route, for the log."""
        target = f"{self.user}@{self.address}" if self.user else self.address
        if self.proxy_command:
            return f"{target} through a ProxyCommand"
        return f"{target} through {self.jump.description}" if self.jump else target

    @property
    def known_hosts_key(self) -> tuple[str, int | None]:
        """The name and port under which known_hosts lists the host."""
        return self.key_alias or self.host, None if self.key_alias or self.port == 22 else self.port

    @property
    def known_as(self) -> str:
        """The host as a line of known_hosts names it."""
        name, port = self.known_hosts_key
        return f"[{name}]:{port}" if port else name


class Endpoints:
    """The endpoints of the site's devices. A bad setting raises LifecycleError."""

    def __init__(self, site: Site, remote: Collection[str] = ()) -> None:
        """Workers reach the `remote` devices, so their keys, and an SSH config only for them, need not be here."""
        self._site, self._remote = site, remote
        self._resolved: dict[str, Endpoint] = {}
        self._routes_to_services: dict[str, Endpoint] = {}
        if site.ssh.config and not (remote and all(name in remote for name in site.reached)):
            self._config = SshConfig(self._required_file(site.ssh.config, "ssh", "config"))
        else:
            default = Path.home() / ".ssh" / "config"
            self._config = SshConfig(default if default.is_file() else None)

    @property
    def config_path(self) -> Path | None:
        return self._config.path

    def login(self, name: str) -> Login:
        """Returns the site's SSH settings, overridden by the device's own."""
        own = self._site.devices[name].ssh
        if not own.model_fields_set:
            return self._site.ssh
        return self._site.ssh.model_copy(update=own.model_dump(exclude_none=True))

    def of(self, name: str) -> Endpoint:
        """Returns the endpoint of a device's SSH server."""
        if name not in self._resolved:
            config, jump, jump_key = self._config_of(name), self.login(name).jump, self._key(name, "jump_key")
            self._resolved[name] = self._endpoint(config, jump, self._key(name), (), jump_key)
        return self._resolved[name]

    def route_to_service(self, name: str) -> Endpoint:
        """Returns the endpoint of a node's BMC or a switch's API.

        Its route is the site's `jump`. Without one, it is the SSH config's for its address, or else for its device.
        """
        if name not in self._routes_to_services:
            self._routes_to_services[name] = self._find_route_to_service(name)
        return self._routes_to_services[name]

    def _find_route_to_service(self, name: str) -> Endpoint:
        service, site_jump, of_device = self._site.services[name], self.login(name).jump, self._config_of(name)
        host, port = service.endpoint if isinstance(service, Bmc) else (of_device.host, service.port)
        direct = Endpoint(host, port, user="")
        own = self._config.of(host)
        config = own if own.get("proxyjump") or own.get("proxycommand") else of_device
        if chain := site_jump or config.get("proxyjump"):
            return replace(direct, jump=self._jump(chain, self._key(name, "jump_key") or self._key(name), ()))
        command = config.get("proxycommand") or ""
        # A command that names no port leads to an SSH server, and to nothing else.
        return replace(direct, proxy_command=config.expand(command, host, port)) if "%p" in command else direct

    def _config_of(self, name: str, user: str | None = None, port: int | None = None) -> HostConfig:
        if name not in self._site.devices:
            return self._config.of(name, None, user, port)
        login = self.login(name)
        return self._config.of(name, self._site.devices[name].address, user or login.user, port or login.port)

    def _endpoint(
        self,
        config: HostConfig,
        jump: str | None,
        key: str | None,
        hosts_behind: tuple[str, ...],
        jump_key: str | None = None,
    ) -> Endpoint:
        chain = jump or config.get("proxyjump")
        # A head node that is the jump host for all nodes is not reached through itself.
        hops = (chain or "none").split(",")
        names = [_parse_hop(hop)[0] for hop in hops]
        if config.name in names:
            hops = hops[: names.index(config.name)]
        command = None if chain else config.get("proxycommand")
        configured = config.paths("identityfile", *(() if key else _DEFAULT_KEYS))
        return Endpoint(
            host=config.host,
            port=config.port,
            user=config.user,
            key_alias=config.get("hostkeyalias"),
            keys=tuple(dict.fromkeys([key, *configured] if key else configured)),
            certificates=tuple(config.paths("certificatefile")),
            only_these_keys=(config.get("identitiesonly") or "").lower() in ("yes", "true"),
            agent=_agent(config),
            known_hosts=(
                *map(Path, config.paths("userknownhostsfile", "~/.ssh/known_hosts")),
                *map(Path, config.paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")),
            ),
            proxy_command=config.expand(command) if command and command.lower() != "none" else None,
            jump=self._jump(",".join(hops), jump_key or key, (*hosts_behind, config.name)) if hops else None,
        )

    def _jump(self, chain: str, key: str | None, hosts_behind: tuple[str, ...]) -> Endpoint | None:
        if chain.lower() == "none":
            return None
        if len(hosts_behind) > _MAX_HOPS:
            raise LifecycleError(
                f"the jump host {chain} is reached through itself; check ProxyJump in {self._config.path}"
            )
        earlier, _, last = chain.rpartition(",")
        name, user, port = _parse_hop(last)
        if name in self._site.devices:
            earlier, key = earlier or self._site.devices[name].ssh.jump or "", self._key(name) or key
        return self._endpoint(self._config_of(name, user, port), earlier or None, key, hosts_behind)

    def _key(self, name: str, which: str = "key") -> str | None:
        """Returns the path of the device's `key` or `jump_key`, if the site sets one."""
        key = None if name in self._remote else getattr(self.login(name), which)
        if not key:
            return None
        section = "nodes" if name in self._site.nodes else "switches"
        parents = (section, name) if getattr(self._site.devices[name].ssh, which) else ()
        return str(self._required_file(key, *parents, "ssh", which))

    def _required_file(self, name: str, *setting: str) -> Path:
        path = self._site.root / os.path.expanduser(name)
        if not path.is_file():
            place = self._site.sources["site"].place(*setting)
            raise LifecycleError(f"{place}: {' > '.join(setting)} names {name}, and there is no such file")
        return path


def _parse_hop(hop: str) -> tuple[str, str | None, int | None]:
    found = _HOP.fullmatch(hop)
    if not found or int(found["port"] or 0) > 65535:
        raise LifecycleError(f"{hop!r} is not a jump host; write it like user@host:port")
    return found["bracketed"] or found["host"], found["user"], int(found["port"] or 0) or None


def _agent(config: HostConfig) -> str:
    """Returns the path of the SSH agent's socket, or an empty string."""
    setting = config.get("identityagent") or "SSH_AUTH_SOCK"
    if re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", setting):
        return os.environ.get(setting.removeprefix("$"), "")
    return next(iter(config.paths("identityagent")), "")
