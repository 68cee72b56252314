"""systemd units as resources."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator

from lifecycle.node.services.read import read_services
from lifecycle.node.services.write import start_services, stop_services
from lifecycle.sdk.document import Address, Disruption, Document, Fields, Resource
from lifecycle.sdk.kind import (
    BuildInputs,
    Declaration,
    Entry,
    Kind,
    Probe,
    Reading,
    ResourceSnapshot,
    RevertScope,
    Settings,
    Writer,
)
from lifecycle.sdk.snapshot import MissingPrerequisite
from lifecycle.site.fields import matching

UnitName = Annotated[
    str,
    matching(r"\w[\w:.@-]*(?<!@)(?<!@\.service)", "a unit's name", "Name one unit, like chrony or getty@tty1."),
    AfterValidator(lambda name: name.removesuffix(".service")),
]
DAEMON_RELOAD = ("daemon-reload", "")
_UNIT_TYPES = (".socket", ".timer", ".path", ".mount", ".automount", ".swap", ".target", ".slice")
_ENABLED = {"enabled": True, "disabled": False, "masked": False}
_STOP = Writer("Stop services", stop_services, "stop")
# Most of its time is a wait, to see that the services stay up.
_START = Writer("Start services", start_services, "start", at_once=512)


class ServiceEntry(Entry):
    state: Literal["running", "stopped"] = "running"
    enabled: bool = True

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"state": text}


def service_resource(name: str, state: str = "running", enabled: bool | None = None) -> Resource:
    """Returns the resource for a unit. By default it is enabled if it is to run, and disabled otherwise."""
    return Resource(
        {"state": state, "enabled": state == "running" if enabled is None else enabled},
        disruption=Disruption.HARMLESS if state == "running" else Disruption.RESTART,
        updatable_in_place=("enabled",),
        claims=(f"service:{name}",),
        # Debian starts a service when it installs or upgrades its package.
        follows=frozenset({"packages"} if state == "stopped" else ()),
    )


def _is_running(resource: Resource) -> bool:
    return resource.fields is not None and resource.fields["state"] == "running"


def _is_missing(reading: Reading) -> bool:
    return bool(reading["LoadState"] == "not-found" and reading["ActiveState"] in ("inactive", "failed"))


def _has_unit_file(work: Document, unit: str) -> bool:
    name = unit if unit.endswith(_UNIT_TYPES) else f"{unit}.service"
    names = (name, re.sub(r"@.*\.", "@.", name), unit)
    return any(kind == "files" and key.rpartition("/")[2] in names for kind, key in work)


def _may_bring_unit(work: Document, unit: str) -> bool:
    """Returns whether the work may create the unit: through a package, a unit file's alias, or a generator."""
    return _has_unit_file(work, unit) or any(
        (kind in ("packages", "mounts", "kubernetes") and resource.fields) or DAEMON_RELOAD in resource.triggers
        for (kind, _), resource in work.items()
    )


def _build(key: str, settings: Settings, _: BuildInputs) -> Document:
    return {(Services.name, key): service_resource(key, **settings)}


class Services(Kind):
    name = "services"
    declaration = Declaration(UnitName, ServiceEntry, _build)
    probe = Probe(read_services)
    # Stopped while their files are still there, again after packages, and started once everything is in place.
    tasks: ClassVar = {10: _STOP, 55: _STOP, 60: _START}
    lock_out_keys = (
        *("ssh", "sshd", "ssh*.socket", "systemd-logind", "systemd-user-sessions", "dbus", "dbus-broker"),
        *("sssd*", "nslcd", "nscd", "winbind", "ypbind", "systemd-resolved"),
        *("network", "networking", "systemd-networkd*", "NetworkManager", "dhcpcd", "openvswitch*"),
        *("nftables", "iptables", "ip6tables", "netfilter-persistent", "ufw", "firewalld", "fail2ban"),
    )

    def revert_scope(self, work: Document) -> RevertScope:
        return RevertScope(units=self.affected_keys(work))

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if _is_missing(reading):
            return None if _is_running(wanted) else wanted.fields
        state = {"active": "running", "reloading": "running", "inactive": "stopped"}.get(
            reading["ActiveState"], reading["ActiveState"]
        )
        fields: Fields = {"state": "stopped" if state == "failed" and not _is_running(wanted) else state}
        if wanted.fields is None and fields["state"] == "stopped" and reading["UnitFileState"] != "enabled":
            return None  # Nothing more can be undone while the unit's package stays.
        if wanted.fields is None and reading["UnitFileState"] in _ENABLED:
            fields["enabled"] = _ENABLED[reading["UnitFileState"]]
        if wanted.fields and "enabled" in wanted.fields:
            # A static or generated unit cannot be enabled or disabled, so it is fine either way.
            fields["enabled"] = _ENABLED.get(reading["UnitFileState"], wanted.fields["enabled"])
        return fields

    def is_damaged(self, reading: Reading) -> bool:
        # A unit in a crash loop passes through all three states.
        return reading["ActiveState"] in ("failed", "activating", "deactivating")

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        if _is_missing(reading):
            return ResourceSnapshot(Resource(None))
        fields: Fields = {"state": "running" if reading["ActiveState"] in ("active", "reloading") else "stopped"}
        if reading["UnitFileState"] in _ENABLED:
            fields["enabled"] = _ENABLED[reading["UnitFileState"]]
        return ResourceSnapshot(Resource(fields))

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        refused: dict[Address, str] = {}
        for address, resource in work.items():
            is_own = address[0] == self.name and (_is_running(resource) or (resource.fields or {}).get("enabled"))
            for _, unit in [address] if is_own else self.also_disturbs(resource):
                reading = readings[self.name, unit]
                # A masked unit does not run, so triggers skip it.
                if is_own and reading["LoadState"] == "masked" and not _has_unit_file(work, unit):
                    refused[address] = f"the unit {unit} is masked; if it is to run, `systemctl unmask {unit}`"
                elif _is_missing(reading) and not _may_bring_unit(work, unit):
                    refused[address] = MissingPrerequisite(
                        f"there is no unit {unit}, and nothing in this change installs one"
                    )
        return refused

    def also_disturbs(self, changing: Resource) -> list[Address]:
        return [(self.name, unit) for _, unit in changing.triggers if unit]

    def variables(self, work: Document) -> dict[str, Any]:
        def unit(name: str, resource: Resource) -> dict[str, Any]:
            return {"name": name, "enabled": resource.fields.get("enabled") if resource.fields else False}

        units = self.resources_in(work)
        stopping = {name: resource for name, resource in units.items() if not _is_running(resource)}
        triggers = {trigger for resource in work.values() for trigger in resource.triggers}
        # Sorted so that a restart overrides a reload of the same unit.
        triggered = {name: action for action, name in sorted(triggers) if name and name not in stopping}
        start = {
            "daemon_reload": DAEMON_RELOAD in triggers,
            "triggered": [{"name": name, "action": action} for name, action in triggered.items()],
            "start": [unit(name, resource) for name, resource in units.items() if name not in stopping],
        }
        stop = [unit(name, resource) for name, resource in stopping.items()]
        return {"stop": stop, "start": start if any(start.values()) else None}


KIND = Services()
