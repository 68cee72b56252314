"""The Redfish documents that depend on a server's state: its systems, BIOS settings, manager and sessions."""

from functools import cache

from lifecycle.lab.inside.bios import Bios, registry_entries
from lifecycle.lab.inside.bmc.parts import (
    CHASSIS,
    GPUS,
    HOST_CHASSIS,
    MEMORY,
    PROCESSORS,
    STORAGE,
    SYSTEM,
    SYSTEMS,
    TRAY,
    TRAY_CHASSIS,
    UPDATE_SERVICE,
)
from lifecycle.lab.inside.bmc.shapes import ROOT, Document, by_path, collection, etag, link, resource, status
from lifecycle.lab.inside.firmware import Firmware
from lifecycle.lab.spec import Hardware

SESSION_SERVICE = f"{ROOT}/SessionService"
SESSIONS = f"{SESSION_SERVICE}/Sessions"
RESET = f"{SYSTEM}/Actions/ComputerSystem.Reset"
BIOS = f"{SYSTEM}/Bios"
BIOS_SETTINGS = f"{BIOS}/Settings"
REGISTRIES = f"{ROOT}/Registries"
BIOS_REGISTRY = "BiosAttributeRegistry.v1_0_0"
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


def service_root() -> Document:
    return resource(ROOT, "ServiceRoot.v1_5_0", "Lab BMC") | {
        "RedfishVersion": "1.6.0",
        "Systems": link(SYSTEMS),
        "Chassis": link(CHASSIS),
        "Managers": link(MANAGERS),
        "UpdateService": link(UPDATE_SERVICE),
        "Registries": link(REGISTRIES),
        "SessionService": link(SESSION_SERVICE),
        "Links": {"Sessions": link(SESSIONS)},
        "ProtocolFeaturesSupported": {
            "ExpandQuery": {"ExpandAll": True, "Links": True, "NoLinks": True, "Levels": True, "MaxLevels": 1}
        },
    }


def session(path: str, user: str) -> Document:
    return resource(path, "Session.v1_1_0", "Session") | {"UserName": user}


def documents(hardware: Hardware, firmware: Firmware, powered: bool, sessions: list[Document]) -> dict[str, Document]:
    # The tray comes first, to catch a client that assumes that the first system is the server.
    trays = [_tray(hardware, powered)] if hardware.tray_serial else []
    session_service = resource(SESSION_SERVICE, "SessionService.v1_1_0", "Session Service") | {
        "ServiceEnabled": True,
        "Sessions": link(SESSIONS),
    }
    return by_path(
        [
            session_service,
            *collection(SESSIONS, "Session", sessions),
            *collection(SYSTEMS, "ComputerSystem", [*trays, _system(hardware, firmware, powered)]),
            *_bios(firmware.bios),
            *_registries(),
            *collection(MANAGERS, "Manager", [_manager(hardware)]),
            *(collection(VIRTUAL_MEDIA, "VirtualMedia", [_cd(firmware.medium)]) if hardware.has_virtual_media else ()),
        ]
    )


def _system(hardware: Hardware, firmware: Firmware, powered: bool) -> Document:
    installed = (*hardware.dimms, *hardware.nics, *hardware.drives, *hardware.power_supplies)
    return resource(SYSTEM, "ComputerSystem.v1_10_0", "System") | {
        "SystemType": "Physical",
        "Manufacturer": hardware.manufacturer,
        "Model": hardware.model,
        "SerialNumber": hardware.serial,
        "BiosVersion": hardware.bios_version,
        "PowerState": "On" if powered else "Off",
        "Status": status(hardware.health, [part.health for part in installed]),
        "ProcessorSummary": {"Count": hardware.cpus, "Model": hardware.cpu_model},
        "MemorySummary": {"TotalSystemMemoryGiB": hardware.memory_gib},
        "Processors": link(PROCESSORS),
        "Memory": link(MEMORY),
        "Storage": link(STORAGE),
        "Bios": link(BIOS),
        "Boot": {
            "BootSourceOverrideEnabled": firmware.override_enabled,
            "BootSourceOverrideTarget": firmware.override_target,
            "BootSourceOverrideTarget@Redfish.AllowableValues": BOOT_CHOICES["BootSourceOverrideTarget"],
            "BootSourceOverrideMode": "UEFI",
        },
        "Links": {"Chassis": [link(HOST_CHASSIS)], "ManagedBy": [link(MANAGER)]},
        "Actions": {"#ComputerSystem.Reset": {"target": RESET, "ResetType@Redfish.AllowableValues": RESET_TYPES}},
    }


def _tray(hardware: Hardware, powered: bool) -> Document:
    return resource(TRAY, "ComputerSystem.v1_10_0", "HGX_Baseboard_0") | {
        "SystemType": "Physical",
        "Manufacturer": hardware.manufacturer,
        "SerialNumber": hardware.tray_serial,
        "PowerState": "On" if powered else "Off",
        "Status": status("OK", [gpu.health for gpu in hardware.gpus]),
        "Processors": link(GPUS),
        "Links": {"Chassis": [link(TRAY_CHASSIS)], "ManagedBy": [link(MANAGER)]},
    }


def _bios(bios: Bios) -> list[Document]:
    current, pending = bios.values()
    settings = resource(BIOS_SETTINGS, "Bios.v1_1_0", "Pending BIOS Settings") | {"Attributes": pending}
    annotation = {
        "@odata.type": "#Settings.v1_3_0.Settings",
        "SettingsObject": link(BIOS_SETTINGS),
        "SupportedApplyTimes": ["OnReset"],
        # sushy sends this one in its If-Match.
        "ETag": etag(settings),
    }
    own = {"AttributeRegistry": BIOS_REGISTRY, "Attributes": current, "@Redfish.Settings": annotation}
    return [resource(BIOS, "Bios.v1_1_0", "BIOS") | own, settings]


@cache
def _registries() -> list[Document]:
    path = f"{BIOS}/BiosRegistry"
    file = resource(f"{REGISTRIES}/{BIOS_REGISTRY}", "MessageRegistryFile.v1_1_0", "BIOS Attribute Registry File")
    return [
        *collection(REGISTRIES, "MessageRegistryFile", [file | {"Location": [{"Language": "en", "Uri": path}]}]),
        resource(path, "AttributeRegistry.v1_3_0", "BIOS Attribute Registry") | {"RegistryEntries": registry_entries()},
    ]


def _manager(hardware: Hardware) -> Document:
    return resource(MANAGER, "Manager.v1_5_0", "Manager") | {
        "ManagerType": "BMC",
        "Status": status("OK"),
        **({"VirtualMedia": link(VIRTUAL_MEDIA)} if hardware.has_virtual_media else {}),
        "Links": {"ManagerForServers": [link(SYSTEM)]},
    }


def _cd(medium: str | None) -> Document:
    return resource(CD, "VirtualMedia.v1_3_0", "Virtual CD") | {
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
