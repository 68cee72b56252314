"""Makes libpq verify a server on another machine before it sends the password, unless the user has chosen otherwise."""

import ipaddress
import itertools
import os
import socket
import ssl
from collections.abc import Mapping
from typing import Any

from psycopg import pq
from psycopg.conninfo import make_conninfo

_VERIFIED = "verify-full"
_LIBPQ_DEFAULT = "prefer"
_USERS_AUTHORITIES = "~/.postgresql/root.crt"
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
ADVICE = (
    "a remote server has to prove its name over TLS. Add sslrootcert=FILE to the URL for a private CA, use the host "
    "name that is in the certificate, or add sslmode=disable to send the password unprotected"
)


class Tls:
    """The TLS settings for a PostgreSQL URL."""

    def __init__(self, stated: Mapping[str, Any]) -> None:
        """`stated` holds the settings that the URL gives."""
        effective = _effective(stated)
        # psycopg reads no service file. Without these, it would connect to PGHOST instead of the service's host.
        self.settings = {name: effective.get(name, "") for name in ("host", "hostaddr", "port")}
        """The settings that override those of the URL."""
        pairs = list(itertools.zip_longest(*(self.settings[name].split(",") for name in ("host", "hostaddr"))))
        self.settings["host"] = ",".join(host or address or "" for host, address in pairs)
        is_remote = not all(_is_local(address or host) for host, address in pairs)
        mode = stated.get("sslmode") or effective.get("sslmode", _LIBPQ_DEFAULT)
        self.is_imposed = is_remote and mode == _LIBPQ_DEFAULT and "sslmode" not in stated
        """Whether the server is verified by our default, and not by the user's choice."""
        if self.is_imposed:
            mode = self.settings["sslmode"] = _VERIFIED
        self.weak_mode = mode if is_remote and not mode.startswith("verify-") else None
        """The `sslmode` with which the user has chosen not to verify a remote server."""
        authorities = effective.get("sslrootcert")
        has_own = authorities != "system" if authorities else os.path.exists(os.path.expanduser(_USERS_AUTHORITIES))
        if mode == _VERIFIED and not has_own:
            self.settings["sslrootcert"] = _system_authorities()


def _effective(stated: Mapping[str, Any]) -> dict[str, str]:
    """Returns the settings as libpq completes them from a service file, the environment and its defaults."""
    # libpq reports them only for a connection. It rejects this one after completing them, before it opens a socket.
    attempt = pq.PGconn.connect_start(make_conninfo(**{**stated, "gssencmode": "not to be opened"}).encode())
    try:
        effective = {
            option.keyword.decode(): option.val.decode(errors="replace") for option in attempt.info if option.val
        }
    finally:
        attempt.finish()
    return effective | {name: str(value) for name, value in stated.items()}


def _is_local(host: str | None) -> bool:
    """Returns whether `host` is this machine. The only name that counts is `localhost`, as DNS could lie."""
    if not host or host.startswith(("/", "@")):
        return True
    try:
        addresses = [str(info[4][0]) for info in socket.getaddrinfo(host, None)] if host == "localhost" else [host]
        return all(ipaddress.ip_address(address).is_loopback for address in addresses)
    except (OSError, ValueError):
        return False


def _system_authorities() -> str:
    """Returns a value for `sslrootcert` that names the system's certificate authorities."""
    # A file is better than `system`, for which the OpenSSL in psycopg's wheel looks in the paths of its build.
    candidates = ssl.get_default_verify_paths().cafile, *_SYSTEM_BUNDLES
    return next((path for path in candidates if path and os.path.isfile(path)), "system")
