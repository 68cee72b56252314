"""Reads a server's BIOS settings, and stages changes for its next boot."""

from collections.abc import Mapping
from typing import Any

from lifecycle.access.bmc import Redfish
from lifecycle.access.redfish.channel import Answer
from lifecycle.access.redfish.documents import Resource, at, objects, path_of
from lifecycle.access.redfish.errors import MissingError
from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll
from lifecycle.stages.hardware.bmc.aliases import is_secret
from lifecycle.stages.hardware.bmc.registry import Registry, read_registry
from lifecycle.stages.hardware.bmc.translation import Bios
from lifecycle.stages.hardware.bmc.values import as_text

READ_BACK_PAUSES = (1.0, 2.0, 4.0)


class RefusedError(TargetError):
    """The BIOS does not accept these values."""


class NotReadyError(TargetError):
    """The BIOS accepts no values at present, for example during its power-on self-test."""


def read_bios(redfish: Redfish) -> Bios:
    """Returns the current and pending attributes, without passwords. Raises TargetError."""
    resource, settings = _resources(redfish)
    return _bios(resource, settings, read_registry(redfish, resource))


def stage(redfish: Redfish, bios: Bios, attributes: Mapping[str, Any]) -> None:
    """Sets these values for the next boot, and reads them back. Raises RefusedError or NotReadyError.

    Staging an attribute's current value cancels a pending change.
    """
    if unknown := [name for name in attributes if name not in bios.current]:
        raise TargetError(f"the BIOS has no setting {', '.join(unknown)}")
    registry = Registry(bios.rules, bios.dependencies)

    def patch_missing(wanted: Mapping[str, Any]) -> tuple[Answer | None, Bios, Resource]:
        """Returns the answer, or None if nothing had to be sent, with the BIOS and its settings object before it."""
        resource, settings = _resources(redfish)
        before = _bios(resource, settings, registry)
        changes = _not_staged(before, wanted)
        return _patch(redfish, resource, settings, changes) if changes else None, before, settings

    # HTTP 412 means that the ETag has changed since we read it.
    answer, before, settings = poll(
        lambda: patch_missing(attributes),
        until=lambda sent: sent[0] is None or sent[0].status != 412,
        every=0,
        attempts=2,
    )
    if answer is None:
        return
    if not answer.ok and "already committed" in answer.complaint and _delete_scheduled_job(redfish, settings):
        # Deleting the job has also dropped all other pending values, so they are staged again.
        attributes = before.pending | dict(attributes)
        answer, _, _ = patch_missing(attributes)
        if answer is None:
            return
    if not answer.ok:
        error_type = NotReadyError if answer.is_not_ready else RefusedError
        raise error_type(f"the BIOS settings were refused: {answer.complaint}")
    if missing := poll(
        lambda: _not_staged(_bios(*_resources(redfish), registry), attributes),
        until=lambda missing: not missing,
        every=READ_BACK_PAUSES,
    ):
        raise RefusedError(f"it accepted {', '.join(missing)}, but does not show that as set for the next boot")


def _resources(redfish: Redfish) -> tuple[Resource, Resource]:
    """Returns the BIOS resource and its settings object. Some BMCs have the latter only while a change is pending."""
    if not (path := path_of(redfish.host().get("Bios"))):
        raise TargetError("it offers no BIOS settings")
    resource = redfish.get(path, fresh=True)
    try:
        return resource, redfish.get(pending, fresh=True) if (pending := _settings_path(resource)) else {}
    except MissingError:
        return resource, {}


def _settings_path(resource: Resource) -> str | None:
    return path_of(at(resource, "@Redfish.Settings", "SettingsObject"))


def _bios(resource: Resource, settings: Resource, registry: Registry) -> Bios:
    rules = registry.rules

    def shown(holder: Resource) -> dict[str, Any]:
        return {
            name: value
            for attributes in objects(holder.get("Attributes"))
            for name, value in attributes.items()
            if isinstance(value, str | int | float) and "@" not in name
            if not is_secret(name) and not (name in rules and rules[name].is_secret)
        }

    if not (current := shown(resource)):
        raise TargetError("it lists no BIOS settings; some BMCs do so only after the server's first boot")
    differing = _not_staged(Bios(current), {name: value for name, value in shown(settings).items() if name in current})
    return Bios(current, differing, rules, registry.dependencies)


def _not_staged(bios: Bios, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values that are not set for the next boot. A settings object may show a number as a string."""
    return {name: value for name, value in attributes.items() if as_text(bios.after_reboot.get(name)) != as_text(value)}


def _patch(redfish: Redfish, resource: Resource, settings: Resource, changes: dict[str, Any]) -> Answer:
    def send(path: str, etag: str | None) -> Answer:
        answer = redfish.request("PATCH", path, body, {"If-Match": etag} if etag else {})
        if answer.status == 412 and etag and etag.startswith("W/"):  # Some BMCs match only the strong form.
            return redfish.request("PATCH", path, body, {"If-Match": etag.removeprefix("W/")})
        return redfish.request("PATCH", path, body, {"If-Match": "*"}) if answer.status == 428 and not etag else answer

    body: Resource = {"Attributes": changes}
    if "OnReset" in (at(resource, "@Redfish.Settings", "SupportedApplyTimes") or ()):
        body["@Redfish.SettingsApplyTime"] = {"ApplyTime": "OnReset"}
    if path := _settings_path(resource):
        answer = send(path, settings.get("@odata.etag"))
        if answer.status not in (404, 405):
            return answer
    # Some BMCs accept changes only on the BIOS resource, and use the settings object just to show them.
    return send(resource["@odata.id"], resource.get("@odata.etag"))


def _delete_scheduled_job(redfish: Redfish, settings: Resource) -> bool:
    """Returns whether it has deleted scheduled BIOS jobs. A BMC that has one accepts no further settings."""
    queues = [at(vendor, "Jobs") for oem in objects(settings.get("Oem")) for vendor in oem.values()]
    jobs = [
        job
        for queue in queues
        for job in redfish.listing(queue).members
        if (job.get("JobType"), job.get("JobState")) == ("BIOSConfiguration", "Scheduled")
    ]
    return bool(jobs) and all(redfish.request("DELETE", job["@odata.id"]).ok for job in jobs)
