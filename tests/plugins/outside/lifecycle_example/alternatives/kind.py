"""How an alternative is declared, compared, saved and handed to Ansible."""

from typing import Annotated, Any, ClassVar

from lifecycle.sdk.kind import (
    BuildInputs,
    Declaration,
    Document,
    Entry,
    Fields,
    Kind,
    Probe,
    ProblemError,
    Reading,
    Resource,
    ResourceSnapshot,
    Settings,
    matching,
)
from lifecycle_example.alternatives.probe import read_alternatives

GroupName = Annotated[str, matching(r"\w[\w.+-]*", "an alternative's name", "Write it like cuda.")]
Choice = Annotated[str, matching(r"/\S+", "an absolute path", "Write it like /usr/local/cuda-12.4.")]


class AlternativeEntry(Entry):
    path: Choice = ""

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"path": text}


def _build(name: str, settings: Settings, _: BuildInputs) -> Document:
    if "path" not in settings:
        raise ProblemError("the alternative has no path", "Give `path`.")
    # In auto mode, the next package that is installed could change the choice.
    fields = {"path": settings["path"], "mode": "manual"}
    return {(Alternatives.name, name): Resource(fields, claims=(f"file:/etc/alternatives/{name}",))}


class Alternatives(Kind):
    name = "alternatives"
    declaration = Declaration(GroupName, AlternativeEntry, _build)
    probe = Probe(read_alternatives)
    # After packages and files, and before services start.
    tasks: ClassVar = {35: "tasks.yaml"}

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        return {"path": reading["path"], "mode": reading["mode"]} if reading["choices"] else None

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        before = Resource(self.observed(wanted, reading))
        if wanted.fields and wanted.fields["path"] not in reading["choices"]:
            choices = ", ".join(reading["choices"]) or "none"
            return ResourceSnapshot(before, refused=f"{wanted.fields['path']} is not one of the choices: {choices}")
        return ResourceSnapshot(before)

    def variables(self, work: Document) -> list[Fields]:
        resources = self.resources_in(work)
        return [{"name": name, **resource.fields} for name, resource in resources.items() if resource.fields]


KIND = Alternatives()
