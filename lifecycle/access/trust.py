"""Finds out which host keys and certificates are not trusted yet."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import asyncssh

from lifecycle.access.endpoints import Endpoint
from lifecycle.access.errors import UntrustedError
from lifecycle.access.pins import Pins, certificate_fingerprint
from lifecycle.access.sockets import Sockets
from lifecycle.access.transport import Transport
from lifecycle.errors import TargetError
from lifecycle.site.site import Site

JUMP_HOST_KEY, HOST_KEY, BMC_CERTIFICATE = "jump host key", "host key", "BMC certificate"
API_CERTIFICATE = "API certificate"


class TrustStatus(StrEnum):
    TRUSTED = "trusted"
    NEW = "new"
    CHANGED = "changed"
    PINNED = "pinned"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Identity:
    """A host key or certificate that a device presents, and whether it is trusted."""

    target: str
    kind: str
    status: TrustStatus
    detail: str
    """The fingerprint, or why there is none."""
    pin: Callable[[], None] | None = None
    """Pins it. None if it is trusted already, or unknown."""
    offer: tuple[Endpoint, bytes] | None = None
    """The key or certificate to pin. Unlike `pin`, a worker can send this back."""


def with_pin(identity: Identity, pins: Pins) -> Identity:
    """Returns the identity with a `pin` that writes its offer to `pins`."""
    if not identity.offer:
        return identity
    endpoint, offered = identity.offer
    if identity.kind in (JUMP_HOST_KEY, HOST_KEY):
        return replace(identity, pin=partial(pins.pin_key, endpoint, asyncssh.import_public_key(offered)))
    return replace(identity, pin=partial(pins.pin_certificate, endpoint, offered))


def identities(site: Site, transport: Transport, targets: Sequence[str]) -> Iterator[list[Identity]]:
    """Yields the identities in rounds, jump hosts first, so that the caller can pin each round before the next."""
    with_service = [name for name in targets if name in site.services]
    with_tls = filter(Sockets(site, transport).uses_tls, with_service)
    # A switch with an API is never logged in to over SSH.
    endpoints = {
        name: transport.endpoints.of(name) for name in targets if name in site.nodes or name not in site.services
    }
    hops = [route.jump for route in (*endpoints.values(), *map(transport.endpoints.route_to_service, with_service))]
    rounds: dict[int, dict[str, Endpoint]] = {}
    for hop in set(hops):
        while hop:
            rounds.setdefault(_depth(hop), {})[hop.known_as] = hop
            hop = hop.jump
    for depth in sorted(rounds):
        yield _host_keys(transport, rounds[depth], is_jump=True)
    with ThreadPoolExecutor(32) as threads:
        certificates = threads.map(partial(_certificate, site, transport), with_tls)
        found = _host_keys(transport, endpoints, is_jump=False) + list(certificates)
    yield found


def _depth(endpoint: Endpoint) -> int:
    return 1 + _depth(endpoint.jump) if endpoint.jump else 0


def _host_keys(transport: Transport, endpoints: dict[str, Endpoint], *, is_jump: bool) -> list[Identity]:
    kind, pool = JUMP_HOST_KEY if is_jump else HOST_KEY, transport.pool

    async def identify(name: str) -> Identity:
        endpoint = endpoints[name]
        keys, authorities, revoked = transport.pins.keys_for(endpoint, is_jump=is_jump)
        if keys or authorities:
            with contextlib.suppress(UntrustedError):
                key = await pool.verified_key(endpoint, is_jump=is_jump)
                return Identity(name, kind, TrustStatus.TRUSTED, key.get_fingerprint())
        offered = await pool.offered_key(endpoint)
        if offered in revoked:
            raise TargetError("the host presents a revoked key")
        status = TrustStatus.CHANGED if keys or authorities else TrustStatus.NEW
        offer = endpoint, offered.export_public_key()
        return with_pin(Identity(name, kind, status, offered.get_fingerprint(), offer=offer), transport.pins)

    return [
        Identity(name, kind, TrustStatus.UNKNOWN, str(result)) if isinstance(result, TargetError) else result
        for name, result in transport.each(endpoints, identify).items()
    ]


def _certificate(site: Site, transport: Transport, device: str) -> Identity:
    route = transport.endpoints.route_to_service(device)
    kind = BMC_CERTIFICATE if device in site.nodes else API_CERTIFICATE
    try:
        certificate, trusted = Sockets(site, transport).presented_certificate(device)
    except TargetError as error:
        return Identity(device, kind, TrustStatus.UNKNOWN, str(error))
    fingerprint = f"SHA256:{certificate_fingerprint(certificate)}"
    if trusted:
        return Identity(device, kind, TrustStatus.TRUSTED, fingerprint)
    status = (
        TrustStatus.CHANGED if transport.pins.certificate_for(route) or site.services[device].ca else TrustStatus.NEW
    )
    return with_pin(Identity(device, kind, status, fingerprint, offer=(route, certificate)), transport.pins)
