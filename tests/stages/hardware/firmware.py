"""A BIOS behind a LoopbackBmc that follows its attribute registry's dependencies, by code of its own."""

import json

from tests.stages.hardware.bmcs import DEVICES, ROOT, LoopbackBmc, capture, collection, link, refusal, small_server

REAL = [path.stem for path in sorted(DEVICES.glob("bios-registries/*.json"))]


def when(source, value, target, prop, to, condition="EQU"):
    term = {"MapFromAttribute": source, "MapFromProperty": "CurrentValue", "MapFromCondition": condition}
    mapping = {"MapFrom": [term | {"MapFromValue": value}], "MapToAttribute": target, "MapToProperty": prop}
    return {"DependencyFor": source, "Type": "Map", "Dependency": mapping | {"MapToValue": to}}


def pins(source, value, target, to):
    return [when(source, value, target, "CurrentValue", to), when(source, value, target, "ReadOnly", True)]


HPC, EFFICIENT = "HighPerformanceCompute(HPC)", "GeneralPowerEfficientCompute"
FACTORY = {
    "WorkloadProfile": EFFICIENT,
    "Regulator": "Os",
    "Sriov": "Enabled",
    "Functions": 8,
    "Pxe": "Disabled",
    "Vlan": 1,
    "Turbo": "Enabled",
    "X2Apic": "On",
    "MemorySpeed": "3200",
}
SMALL = {
    "Attributes": [
        {
            "AttributeName": "WorkloadProfile",
            "Value": [{"ValueName": profile} for profile in (HPC, EFFICIENT, "Custom")],
        },
        {"AttributeName": "MemorySpeed", "ReadOnly": True, "Immutable": True},
        {"AttributeName": "SETUP001", "Type": "Password"},
        {"AttributeName": "TpmOperation", "WriteOnly": True},
    ],
    "Dependencies": [
        *pins("Sriov", "Disabled", "Functions", 0),
        *pins("WorkloadProfile", HPC, "Sriov", "Disabled"),
        *pins("WorkloadProfile", HPC, "Regulator", "Static"),
        *pins("WorkloadProfile", EFFICIENT, "Regulator", "Os"),
        # As on an HPE, where the way back from one profile to the other leads through Custom.
        *pins("WorkloadProfile", HPC, "X2Apic", "Auto"),
        when("WorkloadProfile", EFFICIENT, "X2Apic", "ReadOnly", True),
        when("WorkloadProfile", HPC, "TpmOperation", "CurrentValue", "Clear"),
        when("Pxe", "Disabled", "Vlan", "ReadOnly", True),
        when("Pxe", "Disabled", "PxeRetries", "Hidden", True),
    ],
}


class BmcWithFirmware(LoopbackBmc):
    """`locks` is when it holds a request against read-only attributes. BIOSes differ in that:

    - "after": by the values that the request results in, as an iDRAC does.
    - "before": by the current values too, so that unlocking takes a boot of its own.
    - "at boot": it accepts anything, and the boot drops what is read-only as it begins.

    `at_boot(attributes)` is whatever else the firmware does.
    """

    def __init__(self, resources, entries, locks="after"):
        resources = resources | collection("Registries", {"BiosRegistry": {"Location": [{"Uri": f"{ROOT}/R"}]}})
        super().__init__(resources | {"R": {"RegistryEntries": entries}})
        self[ROOT]["Registries"] = link("Registries")
        self.locks, self.at_boot = locks, lambda attributes: None
        self._dependencies = entries["Dependencies"]
        self._bios = next(body for path, body in self.resources.items() if path.endswith("/bios"))
        self._bios.setdefault("AttributeRegistry", "BiosRegistry")
        self._settings = self[self._bios["@Redfish.Settings"]["SettingsObject"]["@odata.id"]]
        self._hidden = {}
        self._hide(self.attributes)

    @classmethod
    def small(cls, locks="after", **attributes):
        return cls(small_server(bios=FACTORY | {"PxeRetries": 3} | attributes), SMALL, locks)

    @classmethod
    def real(cls, name, locks="after"):
        registry = json.loads((DEVICES / f"bios-registries/{name}.json").read_text())
        return cls(capture(f"redfish/{name}.json"), registry["RegistryEntries"], locks)

    @property
    def attributes(self):
        return self._bios["Attributes"]

    @property
    def pending(self):
        staged = self._settings.get("Attributes") or {}
        return {name: value for name, value in staged.items() if self.attributes.get(name) != value}

    def boot(self, system):
        dropped = self._having("ReadOnly", self.attributes) if self.locks == "at boot" else ()
        values = self._result({name: value for name, value in self.pending.items() if name not in dropped})
        self.at_boot(values)
        self._hide(values)
        self._settings["Attributes"] = {}

    def _patch(self, path, body):
        changes = {name: value for name, value in body["Attributes"].items() if self.attributes.get(name) != value}
        locked = self._having("ReadOnly", self._result(self.pending | body["Attributes"]))
        locked |= self._having("ReadOnly", self.attributes) if self.locks == "before" else set()
        if self.locks != "at boot" and (refused := sorted(locked & changes.keys())):
            return refusal(400, "Base.1.8.PropertyNotWritable", f"{refused[0]} is read-only.")
        return super()._patch(path, body)

    def _hide(self, values):
        values = self._hidden | values
        hidden = self._having("Hidden", values)
        self._hidden = {name: value for name, value in values.items() if name in hidden}
        self._bios["Attributes"] = {name: value for name, value in values.items() if name not in hidden}

    def _result(self, changes):
        values = self.attributes | changes
        # The dependencies of what was asked for go first, as when a person sets it in the menu.
        ordered = sorted(self._dependencies, key=lambda each: each["DependencyFor"] not in changes)
        mappings = [rule["Dependency"] for rule in ordered if rule["Dependency"]["MapToProperty"] == "CurrentValue"]
        for rule in mappings * 4:
            if rule["MapToAttribute"] in values and _is_met(rule, values):
                values[rule["MapToAttribute"]] = rule["MapToValue"]
        return values

    def _having(self, prop, values):
        mappings = (dependency["Dependency"] for dependency in self._dependencies)
        return {rule["MapToAttribute"] for rule in mappings if rule["MapToProperty"] == prop and _is_met(rule, values)}


def _is_met(mapping, values):
    terms = mapping["MapFrom"]
    met = [
        term["MapFromAttribute"] in values
        and (values[term["MapFromAttribute"]] == term["MapFromValue"]) == (term["MapFromCondition"] == "EQU")
        for term in terms
    ]
    return all(met) if terms[-1].get("MapTerms") == "AND" else any(met)
