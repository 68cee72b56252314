"""Reads a list of devices or of cables from a CSV file."""

import contextlib
import re
from pathlib import Path

from lifecycle.names import MAX_EXPANSION, expand
from lifecycle.site.devices import host_of
from lifecycle.site.diagnostics import Diagnostic, Place, SiteError
from lifecycle.site.fields import is_reference
from lifecycle.site.inventories.found import FoundInventory, Host
from lifecycle.site.inventories.statuses import inactive_by_status
from lifecycle.site.tables import NoHeaderError, rows_under_header, words_of
from lifecycle.stages.fabric.cabling_table import cable_rows

_BMC = r"(bmc|ipmi|idrac|ilo|redfish|oob)"
_ADDRESS = r"(ip|ipv4|addr|address|ipaddress|ipv4address)"
_COLUMNS = {
    "name": r"(node|device|server|machine)(name)?|name",
    "host": r"host(name)?|fqdn",
    "address": rf"(management|mgmt|primary|host|node)?{_ADDRESS}|ansiblehost",
    "rack": r"rack(name|id)?",
    "groups": r"groups?|tags?",
    "role": r"(device|node|host)?role",
    "type": r"(device|node|host|equipment|asset)?(type|kind|category|class)",
    "function": r"function",
    "system": r"os(name|type)?|operatingsystem",
    "platform": r"platform|nos",
    "status": r"(device|node|host|asset|lifecycle|operational)?(status|state)",
    "in_use": r"(is)?(active|enabled|inservice|inuse)",
    "protocol": r"protocol|connection",
    "jump": r"(ssh|proxy)?jump(host)?|bastion",
    "user": r"(ssh)?(user|username|login)",
    "port": r"(ssh)?port",
    "password": r"(ssh)?(password|pass)",
    "bmc": rf"{_BMC}({_ADDRESS}|url|host)?",
    "bmc_user": rf"{_BMC}(user|username|login)",
    "bmc_password": rf"{_BMC}(password|pass)",
}
_EMPTY = ("", "-", "—", "n/a", "none", "null")
_NOT_SSH = r"(?i)snmp\w*|telnet|serial|winrm|rdp|ipmi|redfish|modbus|network_cli|netconf|httpapi"
_PORT_TYPE = re.compile(r"(dcim|circuits)\.")
"""Matches NetBox's `side_a_type`, which is the type of a port and not the role of a device."""
_MAX_ERRORS = 50


class _Errors:
    """Collects errors, and raises them early if there are many."""

    def __init__(self) -> None:
        self._found: list[Diagnostic] = []

    def add(self, place: Place, cause: str, suggestion: str) -> None:
        self._found.append(Diagnostic(place, cause, suggestion))
        if len(self._found) == _MAX_ERRORS:
            self.raise_any()

    def raise_any(self) -> None:
        if self._found:
            raise SiteError(self._found)


def read_table(path: Path, text: str) -> FoundInventory:
    """Reads cables or devices, whichever the header describes. Raises SiteError."""
    for read in (_cables, _devices):
        errors = _Errors()
        with contextlib.suppress(NoHeaderError):
            found = read(str(path), text, errors)
            if not (found.hosts or found.cables):
                errors.add(Place(str(path)), "there is no row under the header", "Add the rows.")
            errors.raise_any()
            return found
    advice = "Put a row like `name,address,rack,groups` or `a_device,a_port,b_device,b_port` above the others."
    raise SiteError([Diagnostic(Place(str(path)), "no row is a header for devices or for cables", advice)])


def _cables(name: str, text: str, errors: _Errors) -> FoundInventory:
    found, stated, by_title = FoundInventory(), dict[str, dict[str, None]](), dict[str, dict[str, None]]()

    def note_unread(titles: list[str]) -> None:
        found.note(f"these columns of {Path(name).name} are not carried over: {', '.join(titles)}")

    for place, (near, far) in cable_rows(name, text, (), errors.add, note_unread):
        if not all((*near[:2], *far[:2])):
            errors.add(place, "a device or a port is missing", "Fill in both ends, or remove the row.")
            continue
        found.cables.append(((near.device, near.port), (far.device, far.port)))
        for end in (near, far):
            for roles, texts in ((stated, end.roles), (by_title, end.title_roles)):
                for role in (word for word in texts if word.lower() not in _EMPTY and not _PORT_TYPE.match(word)):
                    roles.setdefault(end.device, {})[role] = None
    found.cabled_roles = {device: list(roles) for device, roles in (by_title | stated).items()}
    return found


def _devices(name: str, text: str, errors: _Errors) -> FoundInventory:
    found, lines = FoundInventory(), dict[str, int]()

    def recognise(cells: list[str], place: Place) -> dict[str, int] | None:
        meanings = [_meaning(cell) for cell in cells]
        columns = {meaning: meanings.index(meaning) for meaning in meanings if meaning}
        # A single title is a header only if the file has no delimiter at all.
        if not columns.keys() & {"name", "host"} or (len(cells) == 1 and re.search(r"[,;\t|]", text)):
            return None
        if twice := [cell for cell, key in zip(cells, meanings, strict=True) if key and meanings.count(key) > 1]:
            errors.add(place, f"the columns {' and '.join(map(repr, twice))} mean the same", "Rename or remove one.")
        if unread := [cell for cell, meaning in zip(cells, meanings, strict=True) if cell and not meaning]:
            found.note(f"these columns are not carried over: {', '.join(unread)}")
        return columns

    for place, columns, cells in rows_under_header(name, text, recognise, errors.add):
        row = {key: cells[index] for key, index in columns.items() if cells[index].lower() not in _EMPTY}
        try:
            for host in _hosts(row):
                if found.hosts.setdefault(host.name, host) != host:
                    raise ValueError(f"{host.name} is listed with other values on line {lines[host.name]}")
                lines.setdefault(host.name, place.line)
        except ValueError as error:
            errors.add(place, str(error), "Fix the row, or remove it.")
        if len(found.hosts) > MAX_EXPANSION:
            errors.add(place, f"these are more than {MAX_EXPANSION:,} devices", "Split the site.")
            break
    return found


def _meaning(title: str) -> str | None:
    """Returns the key in `_COLUMNS` that a column's title stands for, or None."""
    joined = "".join(words_of(title))
    return next((key for key, pattern in _COLUMNS.items() if re.fullmatch(pattern, joined)), None)


def _hosts(row: dict[str, str]) -> list[Host]:
    """Returns the hosts of one row, which may have ranges. Raises ValueError."""
    if not (pattern := row.get("name") or row.get("host")):
        raise ValueError("this row names no device")
    if re.search(":.*@", pattern):
        raise ValueError("this name has a login in it")
    names = expand(pattern)
    addresses, bmcs = (_paired(cell, names) for cell in (row.get("address") or row.get("host"), row.get("bmc")))
    hosts = []
    for name, address, bmc in zip(names, addresses, bmcs, strict=True):
        if address and address != name and host_of(re.sub(r"/\d+$", "", address)) is None:
            raise ValueError(f"the address of {name} is neither an IP address without padding nor a host name")
        groups = re.split(r"\s*[,;|]\s*|\s+", row["groups"]) if "groups" in row else []
        roles = [row[key] for key in ("role", "type", "function") if key in row]
        groups += [re.sub(r"\s+", "_", role) for role in roles[:1]]
        host = Host(name, address, list(filter(None, groups)), row.get("rack"), has_password="password" in row)
        host.login = {key: row[key] for key in ("user", "port", "jump") if key in row}
        host.roles, host.systems = roles, [row[key] for key in ("system", "platform") if key in row]
        host.why_inactive = inactive_by_status(row.get("status")) or inactive_by_status(row.get("in_use"), "`active`")
        if re.fullmatch(_NOT_SSH, row.get("protocol", "")):
            host.why_other = f"its protocol is {row['protocol']}"
        if bmc:
            host.bmc = {"url": bmc} | ({"user": row["bmc_user"]} if "bmc_user" in row else {})
            if password := row.get("bmc_password"):
                # An imported file must not make us run a command.
                is_safe_reference = is_reference(password) and not password.startswith("cmd:")
                host.bmc["password" if is_safe_reference else "literal"] = password
        hosts.append(host)
    return hosts


def _paired(pattern: str | None, names: list[str]) -> list[str | None]:
    """Returns one value of `pattern` for each name."""
    if pattern and "@" in pattern and len(names) == 1:
        return [pattern]  # Brackets in a password are not a range.
    if pattern and re.search(r"\[.*@", pattern):
        raise ValueError("an address has a login in it")
    if pattern and len(values := expand(pattern)) != len(names):
        raise ValueError(f"the row stands for {len(names)} names, and for {len(values)} addresses")
    return [*values] if pattern else [None] * len(names)
