"""The Redfish documents of one server, as a pure function of its hardware and state."""

from typing import Any

from lifecycle.lab.inside.firmware import Firmware
from lifecycle.lab.spec import Hardware

Document = dict[str, Any]

ROOT = "/redfish/v1"
SESSION_SERVICE = f"{ROOT}/SessionService"
SESSIONS = f"{SESSION_SERVICE}/Sessions"
SYSTEMS = f"{ROOT}/Systems"
SYSTEM = f"{SYSTEMS}/1"
PROCESSORS = f"{SYSTEM}/Processors"
RESET = f"{SYSTEM}/Actions/ComputerSystem.Reset"
MANAGERS = f"{ROOT}/Managers"
MANAGER = f"{MANAGERS}/1"
VIRTUAL_MEDIA = f"{MANAGER}/VirtualMedia"
CD = f"{VIRTUAL_MEDIA}/Cd"
INSERT_MEDIA = f"{CD}/Actions/VirtualMedia.InsertMedia"
EJECT_MEDIA = f"{CD}/Actions/VirtualMedia.EjectMedia"

RESET_TYPES = ("On", "ForceOff", "GracefulShutdown", "ForceRestart", "GracefulRestart")
BOOT_CHOICES = {
    "BootSourceOverrideTarget": ("None", "Cd", "Hdd"),
    "BootSourceOverrideEnabled": ("Disabled", "Once", "Continuous"),
    "BootSourceOverrideMode": ("UEFI",),
}
_HEALTH_BY_SEVERITY = ("OK", "Warning", "Critical")


def service_root() -> Document:
    return _resource(ROOT, "ServiceRoot.v1_5_0", "Lab BMC") | {
        "RedfishVersion": "1.6.0",
        "Systems": _link(SYSTEMS),
        "Managers": _link(MANAGERS),
        "SessionService": _link(SESSION_SERVICE),
        "Links": {"Sessions": _link(SESSIONS)},
    }


def session(path: str, user: str) -> Document:
    return _resource(path, "Session.v1_1_0", "Session") | {"UserName": user}


def error(message: str) -> Document:
    details = [{"MessageId": "Base.1.0.GeneralError", "Message": message}]
    return {"error": {"code": "Base.1.0.GeneralError", "message": message, "@Message.ExtendedInfo": details}}


def documents(hardware: Hardware, firmware: Firmware, powered: bool, sessions: list[Document]) -> dict[str, Document]:
    """Every document behind the login, by path."""
    system, manager, cd = _system(hardware, firmware, powered), _manager(), _cd(firmware.medium)
    processors = _processors(hardware)
    session_service = _resource(SESSION_SERVICE, "SessionService.v1_1_0", "Session Service") | {
        "ServiceEnabled": True,
        "Sessions": _link(SESSIONS),
    }
    everything = [
        session_service,
        *_collection(SESSIONS, "Session", sessions),
        *_collection(SYSTEMS, "ComputerSystem", [system]),
        *_collection(PROCESSORS, "Processor", processors),
        *_collection(MANAGERS, "Manager", [manager]),
        *_collection(VIRTUAL_MEDIA, "VirtualMedia", [cd]),
    ]
    return {document["@odata.id"]: document for document in everything}


def _system(hardware: Hardware, firmware: Firmware, powered: bool) -> Document:
    rollup = max((hardware.health, *(gpu.health for gpu in hardware.gpus)), key=_HEALTH_BY_SEVERITY.index)
    return _resource(SYSTEM, "ComputerSystem.v1_10_0", "System") | {
        "SystemType": "Physical",
        "Manufacturer": hardware.manufacturer,
        "Model": hardware.model,
        "SerialNumber": hardware.serial,
        "BiosVersion": hardware.bios_version,
        "PowerState": "On" if powered else "Off",
        "Status": _status(hardware.health) | {"HealthRollup": rollup},
        "ProcessorSummary": {"Count": hardware.cpus, "Model": hardware.cpu_model},
        "MemorySummary": {"TotalSystemMemoryGiB": hardware.memory_gib},
        "Processors": _link(PROCESSORS),
        "Boot": {
            "BootSourceOverrideEnabled": firmware.override_enabled,
            "BootSourceOverrideTarget": firmware.override_target,
            "BootSourceOverrideTarget@Redfish.AllowableValues": BOOT_CHOICES["BootSourceOverrideTarget"],
            "BootSourceOverrideMode": "UEFI",
        },
        "Links": {"ManagedBy": [_link(MANAGER)]},
        "Actions": {"#ComputerSystem.Reset": {"target": RESET, "ResetType@Redfish.AllowableValues": RESET_TYPES}},
    }


def _processors(hardware: Hardware) -> list[Document]:
    def processor(kind: str, number: int, model: str, health: str) -> Document:
        resource = _resource(f"{PROCESSORS}/{kind}{number}", "Processor.v1_7_0", f"{kind} {number}")
        return resource | {"ProcessorType": kind, "Model": model, "Status": _status(health)}

    cpus = [processor("CPU", number, hardware.cpu_model, "OK") for number in range(hardware.cpus)]
    gpus = [
        processor("GPU", number, gpu.model, gpu.health) | {"SerialNumber": gpu.serial}
        for number, gpu in enumerate(hardware.gpus)
    ]
    return cpus + gpus


def _manager() -> Document:
    return _resource(MANAGER, "Manager.v1_5_0", "Manager") | {
        "ManagerType": "BMC",
        "Status": _status("OK"),
        "VirtualMedia": _link(VIRTUAL_MEDIA),
        "Links": {"ManagerForServers": [_link(SYSTEM)]},
    }


def _cd(medium: str | None) -> Document:
    return _resource(CD, "VirtualMedia.v1_3_0", "Virtual CD") | {
        "MediaTypes": ["CD", "DVD"],
        "Image": medium,
        "Inserted": medium is not None,
        "WriteProtected": True,
        "ConnectedVia": "URI" if medium else "NotConnected",
        "Actions": {
            "#VirtualMedia.InsertMedia": {"target": INSERT_MEDIA},
            "#VirtualMedia.EjectMedia": {"target": EJECT_MEDIA},
        },
    }


def _collection(path: str, kind: str, members: list[Document]) -> list[Document]:
    """The collection, followed by its members."""
    collection = {
        "@odata.id": path,
        "@odata.type": f"#{kind}Collection.{kind}Collection",
        "Name": f"{kind} Collection",
        "Members": [_link(member["@odata.id"]) for member in members],
        "Members@odata.count": len(members),
    }
    return [collection, *members]


def _resource(path: str, schema: str, name: str) -> Document:
    kind = schema.partition(".")[0]
    return {"@odata.id": path, "@odata.type": f"#{schema}.{kind}", "Id": path.rpartition("/")[2], "Name": name}


def _status(health: str) -> Document:
    return {"State": "Enabled", "Health": health}


def _link(path: str) -> Document:
    return {"@odata.id": path}
