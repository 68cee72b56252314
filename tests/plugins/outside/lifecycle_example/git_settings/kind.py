"""How a setting is declared, compared, saved and handed to its writer."""

from typing import Annotated, Any, ClassVar

from lifecycle.sdk.kind import (
    BuildInputs,
    Declaration,
    Document,
    Entry,
    Fields,
    Kind,
    Probe,
    Reading,
    Resource,
    ResourceSnapshot,
    Settings,
    Writer,
    matching,
)
from lifecycle_example.git_settings.on_node import read_settings, write_settings

SettingName = Annotated[str, matching(r"[a-z]+\.[a-z][a-z0-9]*", "a setting's name", "Write it like http.proxy.")]


class SettingEntry(Entry):
    value: str

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"value": text}


def _build(name: str, settings: Settings, _: BuildInputs) -> Document:
    return {(GitSettings.name, name): Resource({"value": settings["value"]})}


class GitSettings(Kind):
    name = "git_settings"
    declaration = Declaration(SettingName, SettingEntry, _build)
    probe = Probe(read_settings)
    # After the package that brings git.
    tasks: ClassVar = {34: Writer("Set git's settings", write_settings)}

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        return {"value": reading["values"][-1]} if reading["values"] else None

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        refused = "it is set more than once; keep one" if len(reading["values"]) > 1 else None
        return ResourceSnapshot(Resource(self.observed(wanted, reading)), refused=refused)

    def variables(self, work: Document) -> list[Fields]:
        resources = self.resources_in(work)
        return [{"name": name, "value": (resource.fields or {}).get("value")} for name, resource in resources.items()]


KIND = GitSettings()
