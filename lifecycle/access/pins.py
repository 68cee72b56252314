"""The host keys and certificates that the site trusts."""

import hashlib
import os
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import asyncssh

from lifecycle.access.endpoints import Endpoint
from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.paths import private_dir
from lifecycle.site.site import Site

TrustedKeys = tuple[list[asyncssh.SSHKey], list[asyncssh.SSHKey], list[asyncssh.SSHKey]]
"""Host keys, certificate authorities, and revoked keys."""


class SharedFiles(Protocol):
    """Files that a team keeps in its shared state."""

    def read(self, name: str) -> bytes | None: ...

    def edit(self, name: str, change: Callable[[bytes], bytes]) -> None: ...


class Pins:
    """Reads and writes the pins. It may be used from any thread."""

    def __init__(self, site: Site, shared: Callable[[], SharedFiles] | None = None) -> None:
        self.shared = shared
        """Opens the team's shared files, which replace those in the state's folder."""
        self._state_dir = site.state_dir
        self._configured_path = site.ssh.known_hosts
        self.known_hosts = (
            site.root / os.path.expanduser(self._configured_path)
            if self._configured_path
            else site.state_dir / "known_hosts"
        )
        self._parsed: dict[Path, asyncssh.SSHKnownHosts] = {}
        self._revocations: dict[Path, list[asyncssh.SSHKnownHosts]] = {}
        self._lock = threading.Lock()

    def keys_for(self, endpoint: Endpoint, *, is_jump: bool) -> TrustedKeys:
        """Returns the keys for a host. If the site has pinned it, the user's own files add no trusted key."""
        fallback = () if self._configured_path and not is_jump else endpoint.known_hosts
        name, port = endpoint.known_hosts_key
        trusted: TrustedKeys = ([], [], self.revoked_for(endpoint))
        for path in (self.known_hosts, *fallback):
            found = self._read(path).match(name, "", port)
            for gathered, keys in zip(trusted[:2], found[:2], strict=True):
                gathered.extend(keys)
            if path == self.known_hosts and (trusted[0] or trusted[1]):
                break
        return trusted

    def revoked_for(self, endpoint: Endpoint) -> list[asyncssh.SSHKey]:
        """Returns the keys that any file revokes for the host. No pin overrules that."""
        name, port = endpoint.known_hosts_key
        lines = (line for path in (self.known_hosts, *endpoint.known_hosts) for line in self._revocations_in(path))
        return [key for line in lines for key in line.match(name, "", port)[0]]

    def pin_key(self, endpoint: Endpoint, key: asyncssh.SSHKey) -> None:
        """Trusts `key`, and no earlier key, for this host."""
        algorithm, encoded = key.export_public_key().decode().split()[:2]

        def with_key(earlier: list[str]) -> bytes:
            lines = [_without_host(line, endpoint) for line in earlier]
            text = "".join(f"{line}\n" for line in (*lines, f"{endpoint.known_as} {algorithm} {encoded}") if line)
            return text.encode(errors="surrogateescape")

        with self._lock:
            if self.shared and not self._configured_path:
                name = self.known_hosts.name
                self.shared().edit(name, lambda old: with_key(old.decode(errors="surrogateescape").splitlines()))
            else:
                if not self.known_hosts.parent.exists():
                    private_dir(self.known_hosts.parent)
                write_durably(self.known_hosts.resolve(), with_key(_lines(self.known_hosts)), 0o644)
            self._parsed.pop(self.known_hosts, None)

    def forget(self) -> None:
        """Makes the next lookup read the files again."""
        with self._lock:
            self._parsed.clear()
            self._revocations.clear()

    def certificate_for(self, server: Endpoint) -> bytes | None:
        """Returns the pinned certificate in DER form, if there is one."""
        path = self._certificate_path(server)
        if self.shared:
            pem = self.shared().read(str(path.relative_to(self._state_dir)))
            return ssl.PEM_cert_to_DER_cert(pem.decode().strip()) if pem else None
        try:
            return ssl.PEM_cert_to_DER_cert(path.read_text().strip()) if path.exists() else None
        except ValueError:
            raise LifecycleError(f"{path} is not a certificate; remove it and run `lifecycle trust`") from None

    def pin_certificate(self, server: Endpoint, certificate: bytes) -> None:
        path, pem = self._certificate_path(server), ssl.DER_cert_to_PEM_cert(certificate).encode()
        if self.shared:
            self.shared().edit(str(path.relative_to(self._state_dir)), lambda _: pem)
        else:
            private_dir(path.parent)
            write_durably(path, pem)

    def _lines(self, path: Path) -> list[str]:
        if self.shared and path == self.known_hosts and not self._configured_path:
            return (self.shared().read(path.name) or b"").decode(errors="surrogateescape").splitlines()
        return _lines(path)

    def _certificate_path(self, server: Endpoint) -> Path:
        return self._state_dir / "certificates" / f"{server.host}_{server.port}.pem"

    def _read(self, path: Path) -> asyncssh.SSHKnownHosts:
        with self._lock:
            if path not in self._parsed:
                self._parsed[path] = _parse(self._lines(path))
            return self._parsed[path]

    def _revocations_in(self, path: Path) -> list[asyncssh.SSHKnownHosts]:
        """Returns each `@revoked` line of a file, parsed as a plain entry.

        asyncssh ignores a revocation for [host]:port unless the file also has a key for that port.
        """
        with self._lock:
            if path not in self._revocations:
                lines = (line.split(None, 1) for line in self._lines(path))
                self._revocations[path] = [_parse(words[1:]) for words in lines if words[:1] == ["@revoked"]]
            return self._revocations[path]


def certificate_fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).digest().hex(":").upper()


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise LifecycleError(f"cannot read {path}: {error.strerror}") from None


def _parse(lines: list[str]) -> asyncssh.SSHKnownHosts:
    known = asyncssh.SSHKnownHosts()
    for line in lines:
        try:
            known.load(line)
        except ValueError:
            continue  # OpenSSH skips a damaged line too.
    return known


def _without_host(line: str, endpoint: Endpoint) -> str:
    """Returns a line of known_hosts without this host, or an empty string if it names no other."""
    hosts, _, rest = line.strip().replace("\t", " ").partition(" ")
    if hosts.startswith("|"):
        return "" if _parse([line]).match(endpoint.known_as, "", None)[0] else line
    names = hosts.split(",")
    if endpoint.known_as not in names:
        return line
    others = [name for name in names if name != endpoint.known_as]
    return f"{','.join(others)} {rest}" if others else ""
