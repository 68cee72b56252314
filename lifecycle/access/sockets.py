"""Opens sockets to nodes' BMCs and switches' APIs, through the site's jump host, and verifies their certificates."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
import ssl
from pathlib import Path

import asyncssh

from lifecycle.access.endpoints import Endpoint
from lifecycle.access.errors import UnresponsiveError, UntrustedError, failure_reason
from lifecycle.access.pins import certificate_fingerprint
from lifecycle.access.transport import Transport
from lifecycle.access.tunnel import open_through_jump_host
from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.site.model import Bmc
from lifecycle.site.site import Site

log = logging.getLogger(__name__)


class Sockets:
    """Opens sockets to a device's BMC or API. Methods raise TargetError."""

    def __init__(
        self, site: Site, transport: Transport, success_level: int = logging.INFO, *, resume_tls: bool = False
    ) -> None:
        """A connection that succeeds is logged at `success_level`, and any other at INFO.

        With `resume_tls`, a new connection offers the device's last TLS 1.2 session, which saves a round trip and the
        key exchange. TLS 1.3 would save neither.
        """
        self._resume_tls = resume_tls
        self._success_level = success_level
        self._site = site
        self._transport = transport
        self._contexts: dict[tuple[Path | None, int], ssl.SSLContext] = {}
        self._sessions: dict[tuple[str, ssl.SSLContext, bytes | None], ssl.SSLSession | None] = {}

    def uses_tls(self, device: str) -> bool:
        service = self._site.services[device]
        return not isinstance(service, Bmc) or service.url.startswith("https:")

    def open(self, device: str) -> socket.socket:
        """Returns a socket on which nothing has been sent yet. With TLS, the certificate is pinned or signed."""
        self._transport.require_direct(device)
        route = self._transport.endpoints.route_to_service(device)
        with logged(log, device, f"connect to {route.description}") as exchange:
            exchange.level = self._success_level
            if not self.uses_tls(device):
                exchange.result = "connected without TLS"
                return self._connect(route)
            stream = self._connect_verified(device, route)
            exchange.result = f"connected with {stream.version()}, and the certificate is trusted"
            return stream

    def presented_certificate(self, device: str) -> tuple[bytes, bool]:
        """Returns the certificate that the device presents, and whether it is trusted. No login is sent."""
        self._transport.require_direct(device)
        route = self._transport.endpoints.route_to_service(device)
        with logged(log, device, f"read the certificate of {route.description}"):
            with contextlib.suppress(UntrustedError), self._connect_verified(device, route) as stream:
                return stream.getpeercert(binary_form=True) or b"", True
            try:
                with _unverified_context().wrap_socket(self._connect(route), server_hostname=route.host) as stream:
                    return stream.getpeercert(binary_form=True) or b"", False
            except OSError as error:
                raise self._tls_failure(error) from None

    def _connect(self, route: Endpoint) -> socket.socket:
        pool, wait = self._transport.pool, self._transport.wait
        if route.jump and not route.proxy_command:
            # Outside the `try`: a jump host that is down says nothing about the device behind it.
            wait(pool.jump_connection(route.jump))
        try:
            if route.proxy_command:
                stream = wait(pool.start_proxy(route.proxy_command)).socket
            elif route.jump:
                opening = open_through_jump_host(pool, route.jump, route.host, route.port)
                stream = wait(asyncio.wait_for(opening, 2 * pool.timeout))
            else:
                stream = socket.create_connection((route.host, route.port), pool.timeout)
                # Otherwise a request's second write can wait 40 ms for the device's delayed ACK.
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except (OSError, asyncssh.Error) as error:
            raise UnresponsiveError(f"cannot connect: {failure_reason(error, pool.timeout)}") from None
        except TargetError as error:
            raise UnresponsiveError(str(error)) from None
        stream.settimeout(pool.timeout)
        return stream

    def _connect_verified(self, device: str, route: Endpoint) -> ssl.SSLSocket:
        ca, pinned = self._site.services[device].ca, self._transport.pins.certificate_for(route)
        try:
            ca_file = self._site.root / os.path.expanduser(ca) if ca else None
            context = _unverified_context() if pinned else self._verifying_context(ca_file)
        except OSError as error:
            raise TargetError(f"cannot use the CA file {ca}: {error.strerror}") from None
        # A session holds only for the pin or the authorities that it was verified with, and only until a failure.
        session = self._sessions.pop(trust := (device, context, pinned), None)
        try:
            stream = context.wrap_socket(self._connect(route), server_hostname=route.host, session=session)
        except ssl.SSLCertVerificationError as error:
            self._contexts = {}  # The system may get the missing authority before the next try.
            if ca:
                raise UntrustedError(f"the certificate does not pass {ca}: {error.verify_message}") from None
            raise UntrustedError("the certificate is not signed or pinned yet; see `lifecycle trust`") from None
        except OSError as error:
            raise self._tls_failure(error) from None
        if pinned and stream.getpeercert(binary_form=True) != pinned:
            stream.close()
            raise UntrustedError(
                f"the certificate is not the pinned one ({certificate_fingerprint(pinned)[:23]}...); "
                "see `lifecycle trust`"
            )
        if self._resume_tls and stream.version() == "TLSv1.2":
            self._sessions[trust] = session if stream.session_reused else stream.session
        return stream

    def _verifying_context(self, ca_file: Path | None) -> ssl.SSLContext:
        """Keeps it until the file changes, since loading the system's authorities costs as much as 30 requests."""
        key, contexts = (ca_file, ca_file.stat().st_ctime_ns if ca_file else 0), self._contexts
        if key not in contexts:
            contexts[key] = ssl.create_default_context(cafile=ca_file)
        return contexts[key]

    def _tls_failure(self, error: OSError) -> TargetError:
        if isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
            return UnresponsiveError("TLS failed: the connection was closed")
        if isinstance(error, ssl.SSLError):
            return TargetError(f"TLS failed: {error}")
        return UnresponsiveError(f"TLS failed: {failure_reason(error, self._transport.pool.timeout)}")


@functools.cache
def _unverified_context() -> ssl.SSLContext:
    """Returns a context that accepts any certificate, so that it can be shown or compared with a pin."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
