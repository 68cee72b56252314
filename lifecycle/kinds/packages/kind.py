"""Packages as resources."""

from typing import Annotated, Any, ClassVar

from lifecycle.engine.document import Document, Fields, Resource
from lifecycle.kinds.kind import Entry, Kind, Reading, Taken
from lifecycle.site.fields import matching

PackageName = Annotated[
    str,
    matching(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", "a package name", "Use lower-case letters, digits, '+', '.' and '-'."),
]
_GONE = ("not-installed", "config-files")


class PackageEntry(Entry):
    state: Annotated[
        str, matching(r"present|absent|\d[\w.+:~-]*", "a package's state", "Write present, absent or an exact version.")
    ]

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"state": text}


def package_resource(name: str, state: str = "present") -> Resource:
    version = {} if state == "present" else {"version": state}
    return Resource(None if state == "absent" else {"state": "present", **version}, claims=(f"package:{name}",))


class Packages(Kind):
    name = "packages"
    # Installed before its files are written, and removed after they are gone.
    phases: ClassVar = {20: "install.yaml", 40: "remove.yaml"}

    def question(self, wanted: Resource) -> Fields | None:
        return wanted.fields

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if reading["status"] in _GONE:
            return None
        state = "present" if reading["status"] == "installed" else reading["status"]
        versioned = wanted.fields is None or "version" in wanted.fields
        return {"state": state, "version": reading["version"]} if versioned else {"state": state}

    def snapshot(self, wanted: Resource, reading: Reading) -> Taken:
        if reading["status"] in _GONE:
            return Taken(Resource(None, {"purge": reading["status"] == "not-installed"}))
        resource = Resource(self.observed(wanted, reading))
        if reading["status"] != "installed":
            return Taken(resource, refused=f"dpkg left it {reading['status']}; run `dpkg --configure -a` first")
        if dependants := reading.get("dependants"):
            return Taken(resource, refused=f"removing it would also remove {', '.join(dependants)}")
        lost = not reading.get("can_reinstall", True)
        return Taken(resource, irreversible=f"no repository offers version {reading['version']}" if lost else None)

    def variables(self, work: Document) -> dict[str, list[str]]:
        actions: dict[str, list[str]] = {}
        for name, resource in self.mine(work).items():
            if resource.fields is None:
                actions.setdefault("purge" if resource.payload.get("purge") else "remove", []).append(name)
            else:
                version = resource.fields.get("version")
                actions.setdefault("install", []).append(f"{name}={version}" if version else name)
        return actions
