"""Reads devices and cables from NetBox's REST API, or from saved pages of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

from lifecycle.errors import LifecycleError
from lifecycle.host import http
from lifecycle.names import MAX_EXPANSION, count_of
from lifecycle.site.inventories.found import Cable, FoundInventory, Host
from lifecycle.site.inventories.statuses import inactive_by_status

Record = Mapping[str, Any]
_PAGE_SIZE, _DEVICES_PER_REQUEST, _TIMEOUT_SECONDS = 250, 100, 60
_MAX_RECORDS = 16 * MAX_EXPANSION
_MAX_REDIRECTS = 10
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)
"""What reading JSON raises if it has another shape than NetBox's."""


class _Client:
    """Lists records. It talks only to the server in the URL, so that the token goes nowhere else."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url = re.sub(r"(/api)?/*$", "", url, count=1)
        self._headers = {"Accept": "application/json"}
        if token:
            # NetBox 4.5 added tokens of the form nbt_KEY.SECRET.
            scheme = "Bearer" if re.match(r"nbt_.*\.", token) else "Token"
            self._headers["Authorization"] = f"{scheme} {token}"

    def records(self, kind: str, query: Mapping[str, Sequence[object]], found: FoundInventory) -> list[Record]:
        """Returns the records on all pages, and adds a note to `found` if NetBox counts more."""
        url = f"{self._url}/api/dcim/{kind}/?{urlencode({'limit': _PAGE_SIZE, **query}, doseq=True)}"
        records, visited = list[Record](), set[str]()
        while True:
            visited.add(url)
            page = self._get(url)
            records += page["results"]
            if len(records) > _MAX_RECORDS:
                raise LifecycleError(f"NetBox has over {_MAX_RECORDS:,} {kind}; narrow them with --filter")
            if not page.get("next"):
                _note_missing(found, kind, records, page["count"])
                return records
            if (url := self._on_same_server(url, page["next"])) in visited:
                raise LifecycleError("NetBox's pages lead in a circle; check the URL")

    def _get(self, url: str) -> Any:
        for _ in range(_MAX_REDIRECTS):
            try:
                response = http.request("GET", url, headers=self._headers, timeout=_TIMEOUT_SECONDS)
            except http.TlsError as error:
                advice = "set REQUESTS_CA_BUNDLE to the certificate of its authority"
                raise LifecycleError(f"cannot reach NetBox: {error}; {advice}") from None
            except http.HttpError as error:
                raise LifecycleError(f"cannot reach NetBox: {error}") from None
            if response.ok:
                return response.json()
            if not (300 <= response.status < 400 and "Location" in response.headers):
                raise _status_error(response)
            url = self._on_same_server(url, response.headers["Location"])
        raise LifecycleError("NetBox's redirects lead in a circle; check the URL and its scheme")

    @staticmethod
    def _on_same_server(url: str, link: str) -> str:
        """Returns where `link` leads from `url`. Behind a proxy, NetBox's links often name another server."""
        origin = urlsplit(url)
        return urlsplit(urljoin(url, link))._replace(scheme=origin.scheme, netloc=origin.netloc).geturl()


def _status_error(response: http.Response) -> LifecycleError:
    message = f"NetBox answers with status {response.status}"
    if "json" in response.headers.get("Content-Type", ""):
        message += f" {' '.join(response.text.split())[:200]}".rstrip()
    if response.status in (401, 403):
        message += "; give a token with --token, or in NETBOX_TOKEN"
    return LifecycleError(message)


def read_netbox(url: str, token: str | None, filters: Mapping[str, list[str]]) -> FoundInventory:
    """Reads the devices that match `filters`, and the cables at their interfaces."""
    if "@" in urlsplit(url).netloc:
        raise LifecycleError("NetBox's URL has a login in it; give the token with --token env:NAME")
    client, found = _Client(url, token), FoundInventory()
    try:
        records = client.records("devices", filters, found)
        if not (ids := [device["id"] for device in records]):
            raise LifecycleError("NetBox has no such device")
        for start in range(0, len(ids), _DEVICES_PER_REQUEST):
            # An interface knows its far end, also through patch panels.
            records += client.records("interfaces", {"device_id": ids[start : start + _DEVICES_PER_REQUEST]}, found)
        return _add_records(records, found)
    except _MALFORMED:
        raise LifecycleError(f"{url} does not answer as NetBox would") from None


def read_pages(pages: Sequence[Record]) -> FoundInventory:
    """Reads saved pages of NetBox's devices, interfaces or cables."""
    found, by_kind, counts = FoundInventory(), dict[str, list[Record]](), dict[str, int]()
    try:
        for page in (page for page in pages if page["results"]):
            by_kind.setdefault(kind := _kind_of(page["results"][0]), []).extend(page["results"])
            counts[kind] = int(page["count"])
        for kind, records in by_kind.items():
            _note_missing(found, kind, records, counts[kind])
        return _add_records([record for records in by_kind.values() for record in records], found)
    except _MALFORMED as error:
        raise LifecycleError(f"these are not NetBox's devices, interfaces or cables ({error!r})") from None


def _note_missing(found: FoundInventory, kind: str, records: Sequence[Record], count: int) -> None:
    if (seen := len({record.get("id") for record in records})) < count:
        found.note(f"NetBox counts {count} {kind}, and the pages hold only {seen}")


def _kind_of(record: Record) -> str:
    if "device_type" in record:
        return "devices"
    if record.keys() & {"termination_a", "a_terminations"}:
        return "cables"
    if "mgmt_only" in record:
        return "interfaces"
    raise ValueError("records of another kind")


def _add_records(records: Sequence[Record], found: FoundInventory) -> FoundInventory:
    devices = {record["id"]: record for record in records if _kind_of(record) == "devices"}
    for device in devices.values():
        if not device.get("name"):
            found.note("devices without a name are left out, by their ids", str(device["id"]))
        elif device["name"] in found.hosts:
            raise LifecycleError(
                f"NetBox has two devices named {device['name']}; choose one site with --filter site=SLUG"
            )
        else:
            found.hosts[device["name"]] = _host(device)
    cables = [cable for record in records if _kind_of(record) != "devices" for cable in _cables_in(record)]
    found.cables = [cable for cable in cables if cable]
    if others := len(cables) - len(found.cables):
        found.note(f"left out: {count_of(others, 'cable')} for consoles, power, panels or management")
    if devices:
        found.note("NetBox's serials, device types, custom fields and config contexts are not carried over")
    return found


def _text(record: Record, *keys: str) -> str:
    """Returns the first of these fields that is set, as text. A nested object gives its slug, address or name."""
    nested = next(filter(None, map(record.get, keys)), None)
    if isinstance(nested, dict):
        return str(next(filter(None, map(nested.get, ("slug", "address", "name", "label"))), ""))
    return str(nested or "")


def _host(device: Record) -> Host:
    role, tags = _text(device, "role", "device_role"), [_text({"": tag}, "") for tag in device.get("tags") or ()]
    groups = list(filter(None, (role, _text(device, "site"), _text(device, "cluster"), *tags)))
    host = Host(
        device["name"], _text(device, "primary_ip", "primary_ip4", "primary_ip6"), groups, _text(device, "rack")
    )
    host.bmc = {"url": address} if (address := _text(device, "oob_ip")) else {}
    host.roles, host.systems = ([text] if text else [] for text in (role, _text(device, "platform")))
    host.why_inactive = inactive_by_status(_text(device, "status"))
    return host


def _cables_in(record: Record) -> Iterator[Cable | None]:
    """Yields the cables of an interface or a cable record, with None for one that does not join two data ports."""
    if _kind_of(record) == "interfaces":
        far = record.get("connected_endpoints") or [
            record.get("connected_endpoint") or record.get("connected_interface")
        ]
        is_data = (
            not record["mgmt_only"] and record.get("connected_endpoints_type", "dcim.interface") == "dcim.interface"
        )
        pairs = [(record, end, is_data) for end in far if end]
    elif "termination_a" in record:
        is_data = {record[f"termination_{side}_type"] for side in "ab"} == {"dcim.interface"}
        pairs = [(record["termination_a"], record["termination_b"], is_data)]
    else:
        pairs = [
            (near["object"], far["object"], near["object_type"] == far["object_type"] == "dcim.interface")
            for near, far in zip(record["a_terminations"], record["b_terminations"], strict=False)
        ]
    for *both, is_data in pairs:
        near, far = ((_text(end, "device"), _text(end, "name")) for end in both)
        yield (near, far) if is_data and all((*near, *far)) else None
