"""The user's private keys, from files and from the agent, in the order in which a login offers them."""

import asyncio
import contextlib
import copy
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from lifecycle.access.endpoints import Endpoint


@dataclass(frozen=True)
class _KeyFile:
    pairs: Sequence[asyncssh.SSHKeyPair]
    public: frozenset[bytes]
    """Its public keys, by which the agent's copy is recognised."""
    problem: str | None


class Keyring:
    """Finds the keys for each login. It must be used from one event loop only."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._agents: dict[str, asyncssh.SSHAgentClient] = {}
        self._unresponsive_agents: set[str] = set()
        self._listings: dict[str, asyncio.Task[Sequence[asyncssh.SSHKeyPair]]] = {}

    async def keys_for(self, endpoint: Endpoint) -> list[asyncssh.SSHKeyPair]:
        """Returns the keys to offer. Named ones come first, since sshd allows six tries and an agent may hold more."""
        agent_keys = await self._agent_keys(endpoint.agent) if endpoint.agent else []
        keys: list[asyncssh.SSHKeyPair] = []
        for path in endpoint.keys:
            file = _read(path, endpoint.certificates)
            in_agent = [key for key in agent_keys if key.public_data in file.public]
            keys += file.pairs or asyncssh.load_keypairs(_copies(in_agent), certlist=_existing(endpoint.certificates))
        others = [] if endpoint.only_these_keys else agent_keys
        # A login sets the signature algorithm on the key that it is given.
        return _copies(list({key.public_data: key for key in (*keys, *others)}.values()))

    def advice(self, endpoint: Endpoint) -> str:
        """Returns what to do about a refused login."""
        problems = [problem for path in endpoint.keys if (problem := _read(path, endpoint.certificates).problem)]
        return "; ".join(problems) or "check `user` and `key` under `ssh`, or add the key to the agent"

    def forget(self) -> None:
        """Makes the next login connect to the agents again, also to those that did not answer."""
        self.close()
        self._agents, self._unresponsive_agents, self._listings = {}, set(), {}

    def close(self) -> None:
        for agent in self._agents.values():
            agent.close()

    async def _agent_keys(self, agent_path: str) -> Sequence[asyncssh.SSHKeyPair]:
        """Asks the agent at each login, since a certificate may have been renewed. Logins at once share an answer."""
        if agent_path in self._unresponsive_agents:
            return []
        if agent_path not in self._listings or self._listings[agent_path].done():
            self._listings[agent_path] = asyncio.create_task(self._list(agent_path))
        return await asyncio.shield(self._listings[agent_path])

    async def _list(self, agent_path: str) -> Sequence[asyncssh.SSHKeyPair]:
        agent = self._agents.setdefault(agent_path, asyncssh.SSHAgentClient(agent_path))
        # The client reconnects after a failure, so a second try reaches an agent that was restarted.
        for _ in range(2):
            try:
                return await asyncio.wait_for(agent.get_keys(), self._timeout)
            except TimeoutError:
                self._unresponsive_agents.add(agent_path)
                break
            except (OSError, ValueError):
                continue  # A terminal multiplexer keeps SSH_AUTH_SOCK long after the agent has gone.
        return []


def _copies(keys: Sequence[asyncssh.SSHKeyPair]) -> list[asyncssh.SSHKeyPair]:
    return [copy.copy(key) for key in keys]


def _existing(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if os.path.isfile(path)]


def _read(path: str, certificates: tuple[str, ...]) -> _KeyFile:
    """Returns the key and its certificates as they are on disk now."""
    names = (path, f"{path}.pub", f"{path.removesuffix('.pub')}-cert.pub", *certificates)
    return _load(path, certificates, tuple(map(_content, names)))


def _content(path: str) -> bytes | int | None:
    """Returns the file's bytes, or the number of the error."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        return error.errno


@functools.lru_cache(maxsize=4096)
def _load(path: str, certificates: tuple[str, ...], _contents: tuple[bytes | int | None, ...]) -> _KeyFile:
    """Cached until a file changes, because loading one RSA key takes longer than a login."""
    public = set()
    for name in (path, f"{path}.pub"):
        with contextlib.suppress(OSError, ValueError):
            public.add(asyncssh.read_public_key(name).public_data)
    with contextlib.suppress(OSError, ValueError):
        public.add(asyncssh.read_certificate(f"{path.removesuffix('.pub')}-cert.pub").public_data)
    pairs: Sequence[asyncssh.SSHKeyPair] = ()
    problem = None
    try:
        pairs = asyncssh.load_keypairs([path], certlist=_existing(certificates))
    except FileNotFoundError:
        pass
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
    except ValueError as error:
        needs_agent = public or "passphrase" in str(error).lower()
        problem = f"{path} has to be in the agent (ssh-add)" if needs_agent else f"{path} is not a private key"
    return _KeyFile(pairs, frozenset(public), problem)
