"""Reads a BIOS attribute registry: the values that each attribute accepts, and the dependencies between them."""

from dataclasses import dataclass

from lifecycle.access.bmc import Redfish
from lifecycle.access.redfish.documents import Resource, at, identity, objects, path_of
from lifecycle.access.redfish.errors import UnreadableError
from lifecycle.stages.hardware.bmc.dependencies import Dependencies
from lifecycle.stages.hardware.bmc.values import whole_number


@dataclass(frozen=True)
class Rule:
    """The values that one attribute accepts."""

    names: tuple[str, ...] = ()
    display_names: tuple[str, ...] = ()
    lowest: int | None = None
    highest: int | None = None
    longest: int | None = None
    is_read_only: bool = False
    is_secret: bool = False

    def choices(self, current: object) -> tuple[str, ...]:
        """Returns the list that has the current value, or else nothing. Some BIOSes use display names as values."""
        return next((names for names in (self.names, self.display_names) if current in names), ())


@dataclass(frozen=True)
class Registry:
    rules: dict[str, Rule]
    dependencies: Dependencies


def read_registry(redfish: Redfish, bios: Resource) -> Registry:
    """Returns the registry, which is empty if the BMC has none. It has megabytes, so it is read once per model."""
    name, host = bios.get("AttributeRegistry"), redfish.host()
    if not isinstance(name, str) or not name:
        return _parse({})
    key = (name, *(str(host.get(field)) for field in ("Manufacturer", "Model", "BiosVersion")))
    return redfish.load_once(key, lambda: _parse(_registry(redfish, name)))


def _registry(redfish: Redfish, name: str) -> Resource:
    try:
        files = redfish.get(path) if (path := path_of(redfish.service.get("Registries"))) else {}
        paths = {
            identity(path).rpartition("/")[2]: path
            for member in objects(files.get("Members"))
            if (path := path_of(member))
        }
        # The version in the file's name often differs from the one that the BIOS asks for.
        likely = [path for last, path in paths.items() if "bios" in last]
        if not (chosen := paths.get(name.lower()) or (likely[0] if len(likely) == 1 else None)):
            return {}
        places = sorted(objects(redfish.get(chosen).get("Location")), key=lambda place: place.get("Language") != "en")
        uri = next((place["Uri"] for place in places if isinstance(place.get("Uri"), str)), None)
        return redfish.get(uri, fresh=True) if uri else {}
    except UnreadableError:
        return {}


def _parse(registry: Resource) -> Registry:
    attributes = objects(at(registry, "RegistryEntries", "Attributes"))
    entries = {name: entry for entry in attributes if isinstance(name := entry.get("AttributeName"), str)}
    dependencies = Dependencies(entries, objects(at(registry, "RegistryEntries", "Dependencies")))
    rules = {
        name: Rule(
            names=tuple(str(value.get("ValueName")) for value in objects(entry.get("Value"))),
            display_names=tuple(str(value.get("ValueDisplayName")) for value in objects(entry.get("Value"))),
            lowest=whole_number(entry.get("LowerBound")),
            highest=whole_number(entry.get("UpperBound")),
            longest=whole_number(entry.get("MaxLength")),
            # Whether a dependent attribute is writable depends on others, which may change in the same request.
            is_read_only=entry.get("Immutable") is True
            or (entry.get("ReadOnly") is True and not dependencies.governs(name)),
            is_secret=entry.get("Type") == "Password" or entry.get("WriteOnly") is True,
        )
        for name, entry in entries.items()
    }
    return Registry(rules, dependencies)
